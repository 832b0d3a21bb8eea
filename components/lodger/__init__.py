"""CPU and GPU clusters for Azure and GCP accounts where you have few rights."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lodger.component import AzureCluster, GcpCluster
    from lodger.spec.models import ClusterSpec

__all__ = ["AzureCluster", "ClusterSpec", "GcpCluster"]

_HOMES = {
    "AzureCluster": "lodger.component",
    "GcpCluster": "lodger.component",
    "ClusterSpec": "lodger.spec.models",
}


def __getattr__(name: str) -> object:
    # Lazy, so that the command line starts without Pulumi.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'lodger' has no attribute {name!r}")
