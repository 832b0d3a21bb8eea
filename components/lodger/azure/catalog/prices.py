"""What Azure charges, in US dollars. docs/prices.md gives the source of each figure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lodger.azure.catalog.machine_setup import disk_type
from lodger.azure.catalog.machines import traits
from lodger.azure.deployed.state import DISK_TYPE, VM_TYPE
from lodger.model.catalog import HOURS_A_MONTH, Machine, Offer, PriceTable, read_table
from lodger.model.clouds import ADDRESSES, BOOT_DISKS, DATA_DISKS, NAT, Charge
from lodger.model.plan import PoolPlan
from lodger.model.stored import StoredResource
from lodger.settings.layers import value_at
from lodger.settings.models import Pool

ADDRESS_HOURLY = 0.005
_GATEWAY_HOURLY = 0.045
_HOURLY_BY_TYPE = {
    "azure-native:network:PublicIPAddress": (ADDRESSES, ADDRESS_HOURLY),
    "azure-native:network:NatGateway": (NAT, _GATEWAY_HOURLY),
}

#: A disk is billed as the smallest tier that holds it. By type: the price a month of each tier, by its size in GB.
_DISK_TIERS = {
    "Premium_LRS": {
        4: 0.72, 8: 1.44, 16: 2.88, 32: 5.28, 64: 10.21, 128: 19.71, 256: 38.01, 512: 73.22, 1024: 135.17,
        2048: 259.05, 4096: 495.57, 8192: 946.08, 16384: 1802.06, 32768: 3604.11,
    },
    "StandardSSD_LRS": {2**power: 0.075 * 2**power for power in range(2, 16)},
    "Standard_LRS": {32: 1.54, 64: 3.01, 128: 5.89, 256: 11.26, 512: 21.76}
    | {2**power: 0.04 * 2**power for power in range(10, 16)},
}  # fmt: skip
_DISK_FACTORS = {"brazilsouth": 1.73, "brazilsoutheast": 2.25}


def table() -> PriceTable:
    return read_table(Path(__file__).with_suffix(".json"))


def offer(machine: Machine, region: str) -> Offer:
    return table().offer(machine.name, region)


def suits(machine: Machine, pool: Pool, is_queued: bool) -> bool:
    facts = traits(machine.name)
    lacks_scratch = pool.scratch is not None and not facts.local_nvme
    # A user's image may lack the NVMe driver. A GPU often comes in one series only, so there it must have it.
    may_not_boot = pool.image is not None and facts.nvme and not machine.accelerator
    return not (machine.is_closed or lacks_scratch or may_not_boot)


def disk_hourly(pool: PoolPlan, tier: str, gb: int, region: str) -> float | None:
    return _disk_hourly(disk_type(pool, tier), gb, region)


def _disk_hourly(type_: object, gb: object, region: str) -> float | None:
    if not isinstance(gb, int | float):
        return None
    monthly = next((price for size, price in _DISK_TIERS.get(str(type_), {}).items() if size >= gb), None)
    return monthly and table().flat(monthly * _DISK_FACTORS.get(region, 1) / HOURS_A_MONTH, region)


def nat_hourly(running_vms: int) -> float:
    return _GATEWAY_HOURLY + ADDRESS_HOURLY


def disk_hourly_of(facts: Mapping[str, Any]) -> float | None:
    return _disk_hourly(value_at(facts, ("sku", "name")), facts.get("diskSizeGB"), str(facts.get("location")))


def stopped_charge(entry: StoredResource) -> Charge | None:
    fact = entry.fact
    region = str(fact("location"))
    if entry.type == VM_TYPE:
        # Both are missing after a refresh of a stopped VM.
        disk = ("storageProfile", "osDisk")
        type_, gb = fact(*disk, "managedDisk", "storageAccountType"), fact(*disk, "diskSizeGB")
        return Charge(BOOT_DISKS, _disk_hourly(type_, gb, region))
    if entry.type == DISK_TYPE:
        return Charge(DATA_DISKS, disk_hourly_of({**entry.inputs, **entry.outputs}))
    if entry.type in _HOURLY_BY_TYPE:
        what, hourly = _HOURLY_BY_TYPE[entry.type]
        return Charge(what, table().flat(hourly, region))
    return None
