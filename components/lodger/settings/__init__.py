"""The settings, their layers and their validation."""
