"""The mock of Azure."""
