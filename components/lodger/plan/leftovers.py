"""What a cloud still holds under a stack's names, and how those names are told from other people's."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lodger.plan.disks import disks_of
from lodger.plan.model import Plan
from lodger.plan.names import Names, slug
from lodger.plan.record import NodeRecord
from lodger.plan.stored import StoredResource


@dataclass(frozen=True)
class Leftover:
    id: str
    #: In the cloud's own words, like "network interface".
    kind: str
    #: The command that deletes it.
    command: str
    #: A disk's size, if it could be read.
    gb: int | None = None
    #: Whether the config asked for it to outlive destroy, or had an administrator make it.
    is_kept: bool = False
    #: What a disk costs, if Lodger has its price.
    hourly: float | None = None


@dataclass
class Listing:
    #: In an order in which they can be deleted.
    found: list[Leftover] = field(default_factory=list)
    #: The cloud's error, by what it would not list, like "the routers of my-project".
    unknown: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sought:
    """What a stack's state and config tell of its resources on one cloud."""

    names: Collection[Names]
    #: Those made without a unique id, which a teammate's stack of the same name has too.
    shared_suffixes: Collection[str] = ()
    #: The clusters' entries in the state before destroy. A pending create has no id.
    entries: Sequence[StoredResource] = ()
    #: None for a program of the user's own, and for a config that gives no place on this cloud.
    plan: Plan | None = None
    #: The stack's config, as far as it is text.
    config: Mapping[str, str] = field(default_factory=dict)
    admin_commands: Sequence[str] = ()

    @property
    def is_unique(self) -> bool:
        return not any(each.suffix in self.shared_suffixes for each in self.names)

    def has_suffix(self, name: str) -> bool:
        return any(each.made(name) for each in self.names)

    def owns(self, name: str) -> bool:
        """Where a teammate has the same suffix, the cluster's name must match too."""
        made_by = (each for each in self.names if each.made(name))
        return any(each.suffix not in self.shared_suffixes or _starts_with_cluster(name, each) for each in made_by)

    def node_named(self, name: str, machine: str) -> NodeRecord:
        """For a VM of which only the cloud tells."""
        starts = (f"{slug(each.cluster)}-" for each in self.names if each.made(name))
        key = re.match(r"(.+)-(\d+)-\w+$", min(map(name.removeprefix, starts), key=len))
        pool, index = (key[1], int(key[2])) if key else ("unknown", 0)
        return NodeRecord(name=name, pool=pool, index=index, machine=machine)

    def kept(self, type_: str) -> list[StoredResource]:
        return [each for each in self.entries if each.type == type_ and each.id and each.is_retained]

    def keeps_disk(self, id_: str) -> bool:
        """A data disk that neither the state nor the config has can only have left the stack by being kept."""
        name = id_.rpartition("/")[2].lower()
        for entry in self.entries:
            if entry.id.lower() == id_.lower():
                return bool(entry.is_retained)
        plan = self.plan
        declared = (disk for node in plan.nodes for disk in disks_of(plan, node)) if plan else ()
        return next((disk.settings.keep for disk in declared if disk.cloud_name == name), is_data_disk(name))


def is_data_disk(name: str) -> bool:
    return bool(re.search(r"-\d+-data-", name))


def in_order(found: Iterable[Leftover], kinds: Sequence[str]) -> list[Leftover]:
    """Each once, in the order of `kinds`."""
    by_id = {each.id.lower(): each for each in found}
    return sorted(by_id.values(), key=lambda each: (kinds.index(each.kind), each.id))


def _starts_with_cluster(name: str, names: Names) -> bool:
    # A name that would be too long is cut short before its suffix.
    start, cluster = name.lower().rpartition(f"-{names.suffix}")[0], f"{slug(names.cluster)}-"
    return start.startswith(cluster) or cluster.startswith(start)
