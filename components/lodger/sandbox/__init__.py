"""Stand-in clouds under the real Pulumi engine."""
