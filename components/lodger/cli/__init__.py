"""The lodger command."""
