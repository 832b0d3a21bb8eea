"""What GCP charges, in US dollars. docs/prices.md gives the source of each figure."""

import re
from pathlib import Path

from lodger.gcp.catalog.machines import accelerator_type, traits
from lodger.gcp.catalog.tpus import generation_of
from lodger.gcp.deployed.state import DISK_TYPE, VM_TYPE
from lodger.gcp.ids import region_of
from lodger.model.catalog import BLACKWELL_GPUS, HOURS_A_MONTH, Machine, Offer, PriceTable, read_table
from lodger.model.clouds import BOOT_DISKS, DATA_DISKS, NAT, Charge
from lodger.model.plan import PoolPlan
from lodger.model.stored import StoredResource
from lodger.settings.models import Pool

ADDRESS_HOURLY = 0.005
_NAT_TYPE = "gcp:compute/routerNat:RouterNat"
_SPOT_OR_FLEX_ONLY = re.compile(r"a3-highgpu-[124]g")


def table() -> PriceTable:
    return read_table(Path(__file__).with_suffix(".json"))


def offer(machine: Machine, region: str) -> Offer:
    if machine.tpu and (generation := generation_of(machine.name)):
        price = generation.prices.get(region)
        return Offer(price and price * machine.tpu.chips_per_host, region in map(region_of, generation.zones))
    own = table().offer(machine.name, region)
    if machine.gpu is None or not machine.gpu_is_attached:
        return own
    gpu = table().offer(accelerator_type(machine.gpu.name), region)
    price = own.price and gpu.price and own.price + machine.gpu.count * gpu.price
    return Offer(price, False if own.is_sold is False else gpu.is_sold)


def suits(machine: Machine, pool: Pool, is_queued: bool) -> bool:
    facts = traits(machine.name)
    is_on_demand = not (pool.spot or is_queued or pool.reservation)
    reasons_against = (
        facts.family == "a4x" and not pool.reservation,
        is_on_demand and (facts.reservation_bound or _SPOT_OR_FLEX_ONLY.fullmatch(machine.name)),
        pool.close_placement and not facts.compact_placement,
        pool.scratch and not facts.local_ssd,
        pool.gpu_driver == "install" and machine.gpu and machine.gpu.name in BLACKWELL_GPUS,
        # A user's image may lack the NVMe and gVNIC drivers. A GPU comes in one family only, so there it must not.
        pool.image is not None and facts.modern and not machine.accelerator,
    )
    return not any(reasons_against)


def disk_hourly(pool: PoolPlan, tier: str, gb: int, region: str) -> float | None:
    return hourly_of_disk_type(traits(pool.machine.name).boot_disk(tier), gb, region)


def hourly_of_disk_type(type_: object, gb: object, region: str) -> float | None:
    name = str(type_).rpartition("/")[2]
    per_gb = table().offer(name, region).price
    if per_gb is None or not isinstance(gb, int | float):
        return None
    if name == "hyperdisk-balanced":
        # GCP provisions IOPS and MiB/s by the size, and bills what exceeds 3,000 and 140. One IOPS costs a
        # sixteenth of a GB, and one MiB/s half of one.
        gb += min(6 * gb, 160_000 - 3000) / 16 + min(1.5 * gb, 2400 - 140) / 2
    return gb * per_gb / HOURS_A_MONTH


def nat_hourly(running_vms: int) -> float:
    return min(0.0014 * running_vms, 0.044) + ADDRESS_HOURLY


def stopped_charge(entry: StoredResource) -> Charge | None:
    fact = entry.fact
    region = region_of(str(fact("zone")).rpartition("/")[2]) or str(fact("region"))
    if entry.type == VM_TYPE:
        disk = ("bootDisk", "initializeParams")
        return Charge(BOOT_DISKS, hourly_of_disk_type(fact(*disk, "type"), fact(*disk, "size"), region))
    if entry.type == DISK_TYPE:
        return Charge(DATA_DISKS, hourly_of_disk_type(fact("type"), fact("size"), region))
    return Charge(NAT, table().flat(nat_hourly(0), region)) if entry.type == _NAT_TYPE else None
