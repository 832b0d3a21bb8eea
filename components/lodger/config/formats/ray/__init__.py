"""Ray's cluster files."""
