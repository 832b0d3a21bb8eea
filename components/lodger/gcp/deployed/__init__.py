"""A deployed cluster, in the Pulumi state and in the cloud."""
