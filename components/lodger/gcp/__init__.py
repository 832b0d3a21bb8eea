"""Clusters on GCP."""
