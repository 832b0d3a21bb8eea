"""What Azure charges, in US dollars. NOTICE gives the source of each figure."""

from lodger.azure.catalog import price_table
from lodger.azure.catalog.machines import traits
from lodger.azure.resources.blueprint import KINDS
from lodger.model.catalog import Machine, Offer
from lodger.model.kinds import Charge
from lodger.model.stored import StoredResource
from lodger.settings.models import Pool

table = price_table


def offer(machine: Machine, region: str) -> Offer:
    return table().offer(machine.name, region)


def suits(machine: Machine, pool: Pool, is_queued: bool) -> bool:
    facts = traits(machine.name)
    lacks_scratch = pool.scratch is not None and not facts.local_nvme
    # A user's image may lack the NVMe driver. A GPU often comes in one series only, so there it must have it.
    may_not_boot = pool.image is not None and facts.nvme and not machine.accelerator
    return not (machine.is_closed or lacks_scratch or may_not_boot)


def stopped_charge(entry: StoredResource) -> Charge | None:
    kind = KINDS.get(entry.kind)
    charges = kind.stopped_charges(entry.id, entry.outputs, entry.inputs) if kind and kind.token == entry.type else []
    return next(iter(charges), None)
