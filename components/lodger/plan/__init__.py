"""The plan, blueprint, record and permissions of a cluster, as data. Nothing here imports Pulumi."""
