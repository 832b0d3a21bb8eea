"""What the cloud sells, and how settings become a plan on it. NOTICE gives the source of each price."""
