"""Clusters on Azure."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lodger.azure.preflight import provider
    from lodger.model import clouds

    # This has mypy check the module against its protocol.
    _preflight: clouds.Preflight = provider
