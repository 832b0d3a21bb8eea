"""Facts about machines, and the choice of one for a pool."""
