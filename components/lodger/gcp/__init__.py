"""Clusters on GCP. Shared code reaches each subfolder through its interface in model/clouds.py."""
