"""Runs tasks on a deployed cluster's nodes, over SSH."""
