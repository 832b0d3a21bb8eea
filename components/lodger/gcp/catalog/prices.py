"""What GCP charges, in US dollars. NOTICE gives the source of each figure."""

import re

from lodger.gcp.catalog import price_table
from lodger.gcp.catalog.machines import accelerator_type, traits
from lodger.gcp.catalog.tpus import generation_of
from lodger.gcp.ids import region_of
from lodger.gcp.resources.blueprint import KINDS
from lodger.model.catalog import BLACKWELL_GPUS, Machine, Offer
from lodger.model.kinds import Charge
from lodger.model.stored import StoredResource
from lodger.settings.models import Pool

_SPOT_OR_FLEX_ONLY = re.compile(r"a3-highgpu-[124]g")


table = price_table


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


def stopped_charge(entry: StoredResource) -> Charge | None:
    kind = KINDS.get(entry.kind)
    charges = kind.stopped_charges(entry.id, entry.outputs, entry.inputs) if kind and kind.token == entry.type else []
    return next(iter(charges), None)
