"""Work on a running cluster."""
