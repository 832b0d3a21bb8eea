"""Clusters on Azure. Shared code reaches each subfolder through its interface in model/clouds.py."""
