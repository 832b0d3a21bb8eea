"""From settings to a resolved plan. Nothing here imports Pulumi."""
