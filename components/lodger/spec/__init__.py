"""The settings that describe a cluster: models, merging and errors."""
