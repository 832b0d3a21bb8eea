"""What a deployed cluster's state says of the settings that Lodger may have chosen for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ExistingPool:
    """None stands for what the state does not tell. A default must be among these before a release may change it."""

    region: str
    zone: str | None
    machine: str
    #: Those that are attached to a machine whose name does not tell them, like T4:2.
    gpus: str | None = None
    image: str | None = None
    #: What its nodes read at their first boot, by name, on a cloud where other text would replace them.
    boot_data: Mapping[str, str] = field(default_factory=dict)
    disk_gb: int | None = None
    #: None unless its nodes are spot nodes.
    on_eviction: Literal["delete", "stop"] | None = None


@dataclass(frozen=True)
class ExistingCluster:
    pools: Mapping[str, ExistingPool] = field(default_factory=dict)
    #: On a cloud that needs one. Data disks hold a cluster there even while it has no nodes.
    zone: str | None = None
