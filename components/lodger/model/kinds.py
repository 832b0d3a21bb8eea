"""The row that describes a resource type. Permissions, prices and the search for leftovers derive from these rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lodger.model.catalog import PriceTable
from lodger.model.plan import Plan

BOOT_DISKS, DATA_DISKS, ADDRESSES, NAT = "boot disks", "data disks", "public addresses", "NAT"


@dataclass(frozen=True)
class Charge:
    #: This says what is billed, in words, for when the price is not known.
    what: str
    hourly: float | None
    count: int = 1
    #: This is true for the on-demand price of something that is sold for less.
    is_ceiling: bool = False


@dataclass(frozen=True)
class Usage:
    """Describes one resource to put a price on, which may be declared, stored in the state or listed by the cloud."""

    #: The first of these maps that has a property wins.
    properties: Sequence[Mapping[str, Any]]
    region: str
    prices: PriceTable
    nodes_are_stopped: bool = True
    #: Only a declared resource has a plan, and a key in the blueprint.
    plan: Plan | None = None
    key: str = ""

    def fact(self, *path: str) -> Any:
        """Ignores letter case and underscores, since the SDK, the state and the cloud's client differ in those."""
        return next(filter(None, (_value_at(each, path) for each in self.properties)), None)

    def flat(self, what: str, hourly: float, count: int = 1) -> Charge:
        return Charge(what, self.prices.flat(hourly, self.region), count)


def _value_at(value: Any, path: Sequence[str]) -> Any:
    for step in (each.replace("_", "").lower() for each in path):
        items = value.items() if isinstance(value, dict) else ()
        value = next((item for key, item in items if key.replace("_", "").lower() == step), None)
    return value


def plural(noun: str) -> str:
    return f"{noun[:-1]}ies" if noun.endswith("cy") else f"{noun}es" if noun.endswith("s") else f"{noun}s"


def flat_price(what: str, hourly: float) -> Callable[[Usage], Iterable[Charge]]:
    """Makes the price of a resource that costs the same in every region, whether or not the nodes run."""
    return lambda usage: [usage.flat(what, hourly)]


@dataclass(kw_only=True)
class ResourceKind(ABC):
    """Holds what both clouds say of a type. Each cloud's `resources` package adds the fields for its permissions."""

    #: This is Pulumi's name for the type, like "gcp:compute/disk:Disk".
    token: str
    #: This is what one is called, like "firewall rule".
    noun: str
    #: This says what its permissions are needed for, like "data disks".
    purpose: str
    #: This says what the user could do so as not to need them, like "remove disks".
    unless: str | None = None
    #: These are the words of az or gcloud before `delete`. A type has none only if it cannot outlive another.
    cli: str | None
    #: This gives its cost in US dollars. The planner adds the machines, whose prices are in the catalog.
    price: Callable[[Usage], Iterable[Charge]] = lambda usage: ()

    @property
    def name(self) -> str:
        """Returns the name of its class in the SDK, like Disk."""
        return self.token.rpartition(":")[2]

    @property
    def api_name(self) -> str:
        """Returns what the clouds' APIs usually call such a type, like networkInterfaces."""
        return plural(self.name[0].lower() + self.name[1:])

    @abstractmethod
    def delete_command(self, id_: str) -> str: ...

    @abstractmethod
    def usage(self, id_: str, *properties: Mapping[str, Any]) -> Usage:
        """Describes a resource that exists, for its price."""

    def stopped_charges(self, id_: str, *properties: Mapping[str, Any]) -> list[Charge]:
        return list(self.price(self.usage(id_, *properties)))
