"""Clusters on GCP."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lodger.gcp.preflight import provider
    from lodger.model import clouds

    # This has mypy check the module against its protocol.
    _preflight: clouds.Preflight = provider
