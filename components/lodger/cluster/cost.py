"""Estimates what a cluster costs, from the tables that ship with Lodger. Prices are in US dollars."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lodger import clouds
from lodger.catalog.prices import HOURS_A_MONTH
from lodger.plan.charges import ADDRESSES, BOOT_DISKS, DATA_DISKS, NAT, Charge
from lodger.plan.model import Plan, PoolPlan


@dataclass(frozen=True)
class Total:
    charges: tuple[Charge, ...]

    @property
    def unknown(self) -> list[str]:
        return list(dict.fromkeys(each.what for each in self.charges if each.hourly is None))

    @property
    def hourly(self) -> float | None:
        return None if self.unknown else _sum(self.charges)

    @property
    def is_ceiling(self) -> bool:
        return any(each.is_ceiling for each in self.charges)

    @property
    def phrase(self) -> str:
        if self.hourly is None:
            return "price unknown"
        return f"{'at most ' * self.is_ceiling}about ${amount(self.hourly)} an hour"

    @property
    def in_full(self) -> str:
        if self.hourly is not None:
            return f"{self.phrase} (${amount(self.hourly * HOURS_A_MONTH, cents=False)} a month)"
        # A ceiling says nothing about the least that something costs.
        least = _sum(each for each in self.charges if not each.is_ceiling)
        at_least = f", and at least ${amount(least)} an hour" if least else ""
        return f"unknown{at_least}; Lodger has no price for {', '.join(self.unknown)}"


@dataclass(frozen=True)
class Cost:
    while_running: Total
    #: After `lodger stop`, which leaves flex-start nodes and TPUs running.
    while_stopped: Total
    #: The date of the prices.
    as_of: str

    @property
    def hourly(self) -> float | None:
        return self.while_running.hourly

    @property
    def stopped_hourly(self) -> float | None:
        return self.while_stopped.hourly

    @property
    def running(self) -> str:
        return self.while_running.phrase

    def as_data(self) -> dict[str, Any]:
        return {
            "hourly": self.hourly,
            "stopped_hourly": self.stopped_hourly,
            "as_of": self.as_of,
            "currency": "USD",
            "is_ceiling": self.while_running.is_ceiling,
            "unknown": self.while_running.unknown,
        }


def _sum(charges: Iterable[Charge]) -> float:
    return round(sum((each.count * each.hourly for each in charges if each.hourly), 0.0), 5)


def amount(dollars: float, *, cents: bool = True) -> str:
    """Keeps two digits of a small amount, so that none reads as zero."""
    if 0 < dollars < 0.1:
        return f"{dollars:#.2g}"
    return f"{dollars:,.2f}" if cents or dollars < 10 else f"{dollars:,.0f}"


def basis(as_of: str, *, has_reservations: bool = False) -> str:
    left_out = f"traffic, buckets{', idle reservations' * has_reservations} or image licences"
    return f"list prices in US dollars as of {as_of}, without {left_out}"


def estimate(plan: Plan) -> Cost:
    prices = clouds.prices(plan.cloud)
    running: list[Charge] = []
    stopped: list[Charge] = []
    private_nodes = private_unstopped = 0
    for pool in (pool for pool in plan.pools if pool.count):
        public = sum(plan.is_public(pool, index) for index in range(pool.count))
        private_nodes += pool.count - public
        private_unstopped += 0 if pool.can_stop else pool.count - public
        disks = [*_disks(plan, pool)]
        addresses = [Charge(ADDRESSES, prices.table().flat(prices.ADDRESS_HOURLY, plan.region), public)] * bool(public)
        everything = [_machines(plan, pool), *disks, *addresses]
        running += everything
        kept = [*disks, *addresses] if clouds.live(plan.cloud).KEEPS_ADDRESSES else disks
        stopped += kept if pool.can_stop else everything
    if plan.needs_nat:
        running.append(Charge(NAT, prices.table().flat(prices.nat_hourly(private_nodes), plan.region)))
        stopped.append(Charge(NAT, prices.table().flat(prices.nat_hourly(private_unstopped), plan.region)))
    if plan.region not in prices.table().regions:
        running, stopped = ([replace(each, what=plan.region) for each in some] for some in (running, stopped))
    return Cost(Total(tuple(running)), Total(tuple(stopped)), prices.table().as_of)


def _machines(plan: Plan, pool: PoolPlan) -> Charge:
    machine = pool.machine
    what = f"{machine.name}{f' with {machine.gpu}' * machine.gpu_is_attached} in {plan.region}"
    offer = partial(clouds.prices(plan.cloud).offer, machine)
    price = offer(plan.region).price
    # Few TPU prices are known, and the rest of the estimate is a tiny part of the bill.
    if price is None and machine.tpu:
        known = (each for region in clouds.rules(plan.cloud).REGIONS if (each := offer(region).price))
        what += f" (elsewhere pool {pool.name} costs from ${amount(min(known) * pool.count)} an hour)"
    return Charge(what, price, pool.count, is_ceiling=pool.settings.spot or pool.is_flex_start)


def _disks(plan: Plan, pool: PoolPlan) -> Iterator[Charge]:
    settings, hourly = pool.settings, clouds.prices(plan.cloud).disk_hourly
    yield Charge(BOOT_DISKS, hourly(pool, settings.disk_tier, settings.disk_gb, plan.region), pool.count)
    for disk in settings.disks.values():
        yield Charge(DATA_DISKS, hourly(pool, disk.tier, disk.gb, plan.region), pool.count)
