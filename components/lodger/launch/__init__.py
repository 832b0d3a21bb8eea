"""The work of `lodger init` and `lodger launch`."""
