"""One cluster on whichever cloud: from merged settings to a checked plan, and both in words."""
