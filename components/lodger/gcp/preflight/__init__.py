"""What Lodger asks the cloud before the first write."""
