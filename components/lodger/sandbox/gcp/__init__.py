"""The mock of GCP."""
