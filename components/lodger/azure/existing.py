"""Reads what each pool has from its VMs in the state."""

from typing import Any

from lodger.azure.state import VM_TYPE
from lodger.plan.existing import ExistingCluster, ExistingPool
from lodger.plan.stored import StoredCluster, StoredResource
from lodger.spec.layers import value_at


def existing(stored: StoredCluster) -> ExistingCluster:
    recorded_gb = {node["pool"]: node.get("disk_gb") for node in stored.record.get("nodes", ())}
    pools: dict[str, ExistingPool] = {}
    for vm in stored.of_type(VM_TYPE):
        name = vm.key.rpartition("-")[0]
        pools.setdefault(name, _pool(vm, recorded_gb.get(name)))
    return ExistingCluster(pools)


def _pool(vm: StoredResource, recorded_gb: int | None) -> ExistingPool:
    def given(*path: str) -> Any:
        return value_at(vm.inputs, path)

    image = [given("storageProfile", "imageReference", part) for part in ("publisher", "offer", "sku", "version")]
    # A refresh takes the size out of a stopped VM's inputs.
    disk_gb = given("storageProfile", "osDisk", "diskSizeGB") or recorded_gb
    on_eviction: Any = "delete" if given("evictionPolicy") == "Delete" else "stop"
    return ExistingPool(
        region=given("location"),
        zone=next(iter(given("zones") or ()), None),
        machine=given("hardwareProfile", "vmSize"),
        image=":".join(image) if all(isinstance(part, str) for part in image) else None,
        disk_gb=disk_gb and int(disk_gb),
        on_eviction=on_eviction if given("priority") == "Spot" else None,
    )
