"""The node script: it keeps disks, keys and the automatic stop as the metadata says, and winds up a node that ends."""
