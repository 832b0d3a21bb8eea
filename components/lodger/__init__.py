"""CPU and GPU clusters for Azure and GCP accounts where you have few rights."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lodger.program.component import AzureCluster, GcpCluster
    from lodger.settings.models import AutoStop, Azure, ClusterSpec, Disk, FlexStart, Gcp, Grant, Identity, Pool, Ssh
    from lodger.settings.task import Buckets, Docker, Mirrors, Mount, Ray, Task

__all__ = [
    "AutoStop",
    "Azure",
    "AzureCluster",
    "Buckets",
    "ClusterSpec",
    "Disk",
    "Docker",
    "FlexStart",
    "Gcp",
    "GcpCluster",
    "Grant",
    "Identity",
    "Mirrors",
    "Mount",
    "Pool",
    "Ray",
    "Ssh",
    "Task",
]

_HOMES = ("lodger.settings.models", "lodger.settings.task", "lodger.program.component")


def __getattr__(name: str) -> object:
    # Lazy, so that the command line starts without Pulumi.
    if name in __all__:
        return next(vars(home)[name] for home in map(import_module, _HOMES) if name in vars(home))
    raise AttributeError(f"module 'lodger' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
