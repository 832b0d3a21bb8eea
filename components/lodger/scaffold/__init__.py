"""What `lodger init` writes: a Pulumi project and its stack files."""
