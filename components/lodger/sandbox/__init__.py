"""Mock clouds under the real Pulumi engine."""
