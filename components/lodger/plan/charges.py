"""What a cluster is billed for, and what each cloud's `prices.py` must answer. Prices are in US dollars an hour."""

from dataclasses import dataclass
from typing import Protocol

from lodger.catalog.machine import Machine
from lodger.catalog.prices import Offer, PriceTable
from lodger.plan.model import PoolPlan
from lodger.plan.stored import StoredResource
from lodger.spec.models import Pool

BOOT_DISKS, DATA_DISKS, ADDRESSES, NAT = "boot disks", "data disks", "public addresses", "NAT"


@dataclass(frozen=True)
class Charge:
    #: In words, for when the price is not known.
    what: str
    hourly: float | None
    count: int = 1
    #: Whether this is the on-demand price of something that is sold for less.
    is_ceiling: bool = False


class Prices(Protocol):
    ADDRESS_HOURLY: float

    def table(self) -> PriceTable: ...
    def offer(self, machine: Machine, region: str) -> Offer: ...
    def suits(self, machine: Machine, pool: Pool, is_queued: bool) -> bool:
        """False for a machine that has the right size, but that the cloud is likely to refuse for this pool."""

    def disk_hourly(self, pool: PoolPlan, tier: str, gb: int, region: str) -> float | None: ...
    def nat_hourly(self, running_vms: int) -> float:
        """With the NAT's own address."""

    def stopped_charge(self, entry: StoredResource) -> Charge | None:
        """What an entry of the Pulumi state costs while the nodes are stopped; None if it is free then."""
