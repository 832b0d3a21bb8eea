"""Permissions, roles and the live check of both."""
