"""The data that the other packages pass to one another."""
