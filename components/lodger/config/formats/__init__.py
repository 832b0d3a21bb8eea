"""Readers that turn files into layers of settings."""
