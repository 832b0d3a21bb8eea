"""What the cloud sells, and how settings become a plan on it."""
