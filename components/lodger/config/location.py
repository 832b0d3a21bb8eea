"""Works out the cloud, region and zone from all the files and the settings over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lodger.config.draft import Draft, Section
from lodger.config.yaml_reader import Document
from lodger.errors import near_miss
from lodger.model import clouds
from lodger.settings.models import CLOUD_NAMES, Cloud, cloud_named


@dataclass(frozen=True)
class Location:
    """In lower case. None leaves that part open."""

    cloud: str | None = None
    region: str | None = None
    zone: str | None = None

    @classmethod
    def in_settings(cls, settings: Mapping[str, Any]) -> "Location":
        values = (settings.get(key) for key in ("cloud", "region", "zone"))
        return cls(*(str(value).strip().lower() if isinstance(value, str | int) else None for value in values))

    @property
    def implied_region(self) -> str | None:
        if self.region:
            return self.region.replace(" ", "")
        regions = (clouds.rules(cloud).region_of(self.zone) for cloud in CLOUD_NAMES) if self.zone else ()
        return next(filter(None, regions), None)

    def admits(self, other: "Location") -> bool:
        pairs = ((self.cloud, other.cloud), (self.implied_region, other.implied_region), (self.zone, other.zone))
        return all(mine is None or theirs is None or mine == theirs for mine, theirs in pairs)

    def moved_to(self, later: "Location") -> "Location":
        """A later region also ends an earlier zone that lay in another."""
        region = later.implied_region or self.implied_region
        kept_zone = self.zone if self.implied_region in (None, region) else None
        return Location(later.cloud or self.cloud, region, later.zone or kept_zone)


@dataclass(frozen=True)
class Offer:
    """The locations that one source accepts. Unless `ordered`, it prefers none of them."""

    locations: Sequence[Location]
    ordered: bool = True


def choose_location(offers: Sequence[Offer]) -> Location:
    """Later sources win, as in the merge. One that accepts several locations gives way to the others."""
    cloud = _choose_cloud(offers)
    accepted = [[each for each in offer.locations if each.admits(Location(cloud))] for offer in offers]
    location = Location()
    for only in (locations[0] for locations in accepted if len(locations) == 1):
        location = location.moved_to(only)
    return Location(cloud, location.region, location.zone)


def _choose_cloud(offers: Sequence[Offer]) -> str | None:
    open_to: list[tuple[Offer, list[Cloud]]] = []
    for offer in reversed(offers):
        named = [each.cloud for each in offer.locations]
        known = list(dict.fromkeys(filter(None, map(cloud_named, named))))
        if None not in named and known:
            if len(known) == 1:
                return known[0]
            open_to.append((offer, known))
    return next((known[0] for offer, known in open_to if offer.ordered), None)


def refuse_cloud(section: Section, key: str, named: Sequence[str], chosen: str | None) -> None:
    """For a file whose clouds, `named`, do not include the chosen one."""
    names = " or ".join(dict.fromkeys(map(_title, named)))
    if chosen and any(cloud in CLOUD_NAMES for cloud in named):
        message = f"is for {names}, and the cluster is on {_title(chosen)}. Change one, or leave this file out."
    else:
        hint = near_miss(named[0], CLOUD_NAMES)
        message = f"is for {names}, and Lodger works with Azure and GCP only.{hint} Use a file for one of them."
    section.error(key, message)


def _title(name: str) -> str:
    return CLOUD_NAMES[cloud] if (cloud := cloud_named(name)) else f"'{name}'"


def put_region(section: Section, key: str, own: Location, chosen: Location) -> None:
    if own.region and chosen.region not in (None, own.implied_region):
        section.note(key, f"its region gives way to {chosen.region}.")
    else:
        section.put(key, ("region",), own.region)


def put_zone(section: Section, key: str, own: Location, chosen: Location) -> None:
    if own.zone and own.implied_region and chosen.region not in (None, own.implied_region):
        section.note(key, f"its zone is not used, because the cluster is in {chosen.region}.")
    else:
        section.put(key, ("zone",), own.zone)


@dataclass(frozen=True)
class Context:
    location: Location
    #: The merged settings of the sources before this file, of those after it, and of all, as far as they are read.
    earlier: Mapping[str, Any]
    later: Mapping[str, Any]
    merged: Mapping[str, Any]
    #: All files of this file's format, in order.
    same_format: Sequence[Document]
    #: Whether `lodger:placement` is among the later sources.
    is_placed: bool = False

    def stated(self, key: str) -> Any:
        """The last value that a file of this format gives a top-level key, so that one may amend another."""
        values = (Draft(document).root.raw(key) for document in reversed(self.same_format))
        return next((value for value in values if value is not None), None)
