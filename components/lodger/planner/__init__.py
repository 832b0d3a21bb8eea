"""Turns settings into a plan, offline."""
