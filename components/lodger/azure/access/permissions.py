"""The types that have permissions of their own."""

from lodger.azure.resources import blueprint

KINDS = {name: kind for name, kind in blueprint.KINDS.items() if name != "ResourceGroup"}
