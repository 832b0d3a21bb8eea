"""What a task needs, worked out offline: its pools, tools and buckets, and what would keep it from its work."""
