"""Reads a project, its stack files, other tools' files and flags into layers that remember their source."""
