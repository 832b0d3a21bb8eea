"""The stand-in for GCP."""
