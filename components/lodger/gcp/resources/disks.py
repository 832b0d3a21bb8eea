"""A node's data disks, and how its instance holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lodger.gcp import ids
from lodger.gcp.catalog.machines import traits
from lodger.gcp.deployed.state import DISK_TYPE, HeldDisk
from lodger.gcp.resources import INSTANCE_ADMIN, GcpKind, NeedList, gcp
from lodger.gcp.resources.node_settings import NodeSettings, device_name
from lodger.model.blueprint import Builder
from lodger.model.catalog import HOURS_A_MONTH
from lodger.model.deferred import apply
from lodger.model.disks import DataDisk, DiskFacts, disks_of
from lodger.model.kinds import DATA_DISKS, Charge, Usage
from lodger.model.permissions import DESTROY, UP, UPDATE
from lodger.model.plan import Node

NO_DISKS = "remove disks"
_Entry: TypeAlias = gcp.compute.InstanceAttachedDiskArgsDict


@dataclass(frozen=True)
class Attachments:
    entries: list[_Entry] | None
    #: This is true if the stack's disks differ from those that the VM holds.
    has_changed: bool


def attach_disks(builder: Builder, shared: NodeSettings, node: Node) -> Attachments:
    plan, previous = shared.plan, shared.previous
    own: dict[str, _Entry] = {
        disk.cloud_name: {
            "source": _add_disk(builder, shared, disk).self_link,
            "device_name": device_name(disk.name),
            "kms_key_self_link": shared.kms_key,
        }
        for disk in disks_of(plan, node)
    }
    if own.keys() == {disk.name for disk in previous.attached.get(node.name, ()) if plan.names.made(disk.name)}:
        return Attachments([*own.values()] or None, has_changed=False)

    # The provider would detach a disk that a person has attached, from under a running job.
    held = previous.attached_now(shared.project, str(plan.zone), node.name)
    others = [_entry(disk) for disk in held if not plan.names.made(disk.name)]
    entries = _arrange([*own.values(), *others], held)
    if entries is None:
        # No order works, so the removed disks stay listed. The provider detaches a disk when it deletes it.
        removed = [_entry(disk) for disk in held if plan.names.made(disk.name) and disk.name not in own]
        entries = _arrange([*own.values(), *removed, *others], held)
    return Attachments(entries or None, has_changed=True)


def _entry(disk: HeldDisk) -> _Entry:
    return {
        "source": disk.source,
        "device_name": disk.device_name,
        "mode": disk.mode,
        "kms_key_self_link": disk.key or None,
    }


def _arrange(entries: list[_Entry], held: Sequence[HeldDisk]) -> list[_Entry] | None:
    """Returns an order in which no disk without a key takes the place of one with a key, if there is such an order.

    The provider would give it that key, detach it for the change, and fail to attach it again.
    """
    plain = [each for each in entries if each["kms_key_self_link"] is None]
    keyed = [each for each in entries if each["kms_key_self_link"] is not None]
    arranged = []
    for place in range(len(entries)):
        had_key = place < len(held) and held[place].key
        if had_key and not keyed:
            return None
        arranged.append((keyed if had_key or not plain else plain).pop(0))
    return arranged


def _add_disk(builder: Builder, shared: NodeSettings, disk: DataDisk) -> gcp.compute.Disk:
    settings, zone, key = disk.settings, str(shared.plan.zone), shared.kms_key
    type_ = traits(shared.pool.machine.name).boot_disk(settings.tier)
    call = gcp.compute.Disk(
        disk.key,
        name=disk.cloud_name,
        project=shared.project,
        zone=zone,
        type=type_,
        size=settings.gb,
        labels=shared.labels,
        disk_encryption_key=None if key is None else {"kms_key_self_link": key},
    )
    facts = apply(DiskFacts, disk.cloud_name, shared.project, zone, settings.gb, type_, apply(ids.key_path, key or ""))
    return builder.add_disk(disk, call, facts)


def disk_hourly(usage: Usage, type_: object, gb: object) -> float | None:
    name = str(type_).rpartition("/")[2]
    per_gb = usage.prices.offer(name, usage.region).price
    if per_gb is None or not isinstance(gb, int | float):
        return None
    if name == "hyperdisk-balanced":
        # GCP provisions IOPS and MiB/s by the size, and bills what exceeds 3,000 and 140. One IOPS costs a
        # sixteenth of a GB, and one MiB/s half of one.
        gb += min(6 * gb, 160_000 - 3000) / 16 + min(1.5 * gb, 2400 - 140) / 2
    return gb * per_gb / HOURS_A_MONTH


def _disk_needs(needs: NeedList, inputs: dict[str, Any]) -> None:
    if not needs.declaration.retain_on_delete:
        # Before a delete, the provider looks for instances that still hold the disk.
        needs.add("disks.get", DESTROY)


KINDS = (
    GcpKind(
        token=DISK_TYPE,
        noun="disk",
        purpose="data disks",
        unless=NO_DISKS,
        cli="compute disks",
        price=lambda usage: [Charge(DATA_DISKS, disk_hourly(usage, usage.fact("type"), usage.fact("size")))],
        operations="zone",
        also_needs={"disks.setLabels": [UP, UPDATE], "disks.resize": [UPDATE]},
        linking_needs={"disks.use": [UP, UPDATE]},
        needs_by_inputs=_disk_needs,
        roles={INSTANCE_ADMIN: "*"},
    ),
)
