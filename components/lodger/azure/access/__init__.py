"""Permissions, roles and sign-in to storage."""
