"""SkyPilot's task and config files."""
