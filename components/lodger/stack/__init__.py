"""Reads and operates a deployed Pulumi stack."""
