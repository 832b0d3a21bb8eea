"""The work of `lodger init` and `lodger launch`. `command.py` has the steps of a launch in their order."""
