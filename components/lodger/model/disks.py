"""Data disks, and the edits that would lose one. The clouds would fail at these half-way, or carry them out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lodger.errors import Finding
from lodger.model.plan import Node, Plan
from lodger.settings.models import Disk

_KEY = re.compile(r"(.+?)-(\d+)-data-(.+)")
_TWO_STEPS = "To start with a blank disk, copy what you need, remove the disk from the config, and run pulumi up first."
_FOR_A_KEPT_DISK = (
    "To start with a blank disk, remove this one from the config and run pulumi up. It is kept, so then delete it in "
    "the cloud, or give the new disk another name."
)


@dataclass(frozen=True)
class DataDisk:
    node: Node
    name: str
    #: It holds no hash of the node's settings, so that the disk outlives the node's replacement.
    cloud_name: str

    @property
    def key(self) -> str:
        return f"{self.node.key}-data-{self.name}"

    @property
    def settings(self) -> Disk:
        return self.node.pool.settings.disks[self.name]

    @property
    def where(self) -> str:
        return f"pools.{self.node.pool.name}.disks.{self.name}"


@dataclass(frozen=True)
class DiskFacts:
    name: str
    #: The resource group or the project.
    home: str
    #: The zone, or on Azure the region and any zone.
    place: str
    gb: int
    type: str
    #: The customer's key, or no text. None if the state hides it.
    encryption: str | None


@dataclass(frozen=True)
class ExistingDisk:
    id: str
    facts: DiskFacts
    #: The VM that it is attached to.
    user: str | None = None
    is_kept: bool = False


def disks_of(plan: Plan, node: Node) -> list[DataDisk]:
    names = sorted(node.pool.settings.disks)
    return [DataDisk(node, name, plan.names.make(node.pool.name, node.index, "data", name)) for name in names]


def change_problems(disk: DataDisk, existing: ExistingDisk, new: DiskFacts) -> Iterator[Finding]:
    old, way_out = existing.facts, _FOR_A_KEPT_DISK if existing.is_kept else _TWO_STEPS
    back = f"Take the change back. {way_out}"
    if (old.home, old.place) != (new.home, new.place):
        move = f"from {old.home} in {old.place} to {new.home} in {new.place}"
        yield Finding(disk.where, f"a disk cannot move {move}, so its data would be lost. {back}")
    elif old.name != new.name:
        yield Finding(disk.where, f"a new name or unique_id renames the disk, so its data would be lost. {back}")
    elif old.type != new.type:
        cause = f"this tier and machine take a {new.type} disk, and the one that exists is {old.type}"
        yield Finding(f"{disk.where}.tier", f"{cause}. A new type would lose its data. {back}")
    elif old.encryption not in (None, new.encryption):
        yield Finding(disk.where, f"a change of the encryption key would lose the disk's data. {back}")
    elif old.gb > new.gb:
        yield Finding(f"{disk.where}.gb", f"a disk cannot shrink. Set it to {old.gb} or more. {way_out}")


def removal_problems(plan: Plan, dropped: Mapping[str, ExistingDisk], added: Sequence[DataDisk]) -> Iterator[Finding]:
    """`dropped` holds, by key, the stored disks that the config no longer declares."""
    for key in (key for key, disk in dropped.items() if not disk.is_kept):
        pool, name = pool_and_name(key)
        settings = plan.spec.pools[pool].disks.get(name) if pool in plan.spec.pools else None
        where = f"pools.{pool}.disks.{name}"
        if settings and settings.keep:
            advice = "Run pulumi up with keep: true and the earlier count first."
            yield Finding(f"{where}.keep", f"is not applied yet, so the lower count would delete disks. {advice}")
        elif settings is None and added:
            yield Finding(
                where,
                f"is gone and {added[0].where} is new. A disk or a pool cannot be renamed, so the data would be lost. "
                "Take the change back. If you do mean to delete it, remove and add in two runs of pulumi up.",
            )


def removal_warnings(dropped: Mapping[str, ExistingDisk]) -> Iterator[str]:
    for is_kept, fate in (
        (False, "This deletes data disks, with all that is on them"),
        (True, "These data disks leave the stack but are kept, and bill until you delete them"),
    ):
        if ids := [disk.id for disk in dropped.values() if disk.is_kept == is_kept]:
            yield f"{fate}: {', '.join(ids)}"


def pool_and_name(key: str) -> tuple[str, str]:
    found = _KEY.fullmatch(key)
    assert found, f"{key} is no data disk's key"
    return found[1], found[3]
