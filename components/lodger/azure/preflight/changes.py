"""What a run would create or resize, from the blueprint and the last state. Nothing else can block it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lodger.azure import ids
from lodger.azure.deployed.failed import FAILED
from lodger.model.blueprint import Blueprint, Declaration
from lodger.model.plan import Plan, PoolPlan
from lodger.model.stored import StoredResource


@dataclass(frozen=True)
class OldVm:
    id: str
    region: str
    size: str
    spot: bool
    disk_name: str
    disk_type: str
    has_failed: bool

    @classmethod
    def of(cls, entry: StoredResource) -> "OldVm":
        read = entry.fact
        return cls(
            entry.id,
            str(read("location")).lower(),
            str(read("hardwareProfile", "vmSize")),
            read("priority") == "Spot",
            str(read("storageProfile", "osDisk", "name")),
            str(read("storageProfile", "osDisk", "managedDisk", "storageAccountType")),
            read("provisioningState") == FAILED,
        )


@dataclass(frozen=True)
class VmWrite:
    declaration: Declaration
    pool: PoolPlan
    #: The VM that has its name now.
    old: OldVm | None

    @property
    def os_disk(self) -> dict[str, Any]:
        return dict(self.declaration.inputs["storage_profile"]["os_disk"])

    @property
    def is_from_image(self) -> bool:
        """False for a resize and for a retry, which keep the boot disk."""
        return self.old is None or self.old.disk_name != self.os_disk["name"]

    @property
    def needs_a_host(self) -> bool:
        """False for a resize, which holds its quota all along."""
        return self.is_from_image or bool(self.old and self.old.has_failed)


@dataclass(frozen=True)
class Writes:
    plan: Plan
    group_id: str
    #: None for a group that exists.
    new_group: Declaration | None
    vms: list[VmWrite]
    #: What is created besides the group and the VMs.
    others: list[Declaration]
    #: The pools whose VMs get a data disk that they lack.
    with_new_disks: list[PoolPlan]
    stored_ids: list[str]

    @classmethod
    def of(cls, blueprint: Blueprint, stored: Mapping[str, StoredResource]) -> "Writes":
        group, *members = blueprint.declarations
        group_id = group.call.existing_id or ids.group_id(group.inputs["resource_group_name"])
        last = stored.get(group.call.key)
        exists = group.is_read or group.import_ or (last and ids.group_of(last.id) == ids.group_of(group_id))
        pools = {node.key: node.pool for node in blueprint.plan.nodes}
        # A kept disk that the state lacks may be adopted.
        kept = {each.disk.key for each in blueprint.disks if each.disk.settings.keep}
        vms, others = [], []
        for each in members:
            entry = stored.get(each.call.key)
            if each.kind == "VirtualMachine":
                vm = VmWrite(each, pools[each.call.key], OldVm.of(entry) if entry else None)
                if vm.needs_a_host or (vm.old and vm.old.size.lower() != vm.pool.machine.name.lower()):
                    vms.append(vm)
            elif entry is None and each.call.key not in kept:
                others.append(each)
        with_new_disks = distinct(each.disk.node.pool for each in blueprint.disks if each.disk.key not in stored)
        stored_ids = [entry.id for entry in stored.values()]
        return cls(blueprint.plan, group_id, None if exists else group, vms, others, with_new_disks, stored_ids)

    @property
    def declarations(self) -> list[Declaration]:
        return [*(vm.declaration for vm in self.vms), *self.others]

    @property
    def pools(self) -> list[PoolPlan]:
        return distinct(vm.pool for vm in self.vms)

    @property
    def pools_from_image(self) -> list[PoolPlan]:
        return distinct(vm.pool for vm in self.vms if vm.is_from_image)


def distinct(pools: Iterable[PoolPlan]) -> list[PoolPlan]:
    return list({pool.name: pool for pool in pools}.values())


def setting_of(pools: Iterable[PoolPlan], key: str = "") -> str:
    """The setting of one pool, or `pools` for several."""
    names = {pool.name for pool in pools}
    return f"pools.{names.pop()}.{key}".rstrip(".") if len(names) == 1 else "pools"
