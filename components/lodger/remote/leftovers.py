"""Asks the cloud what a destroy has left of the stack."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from lodger import clouds
from lodger.config.project import check_stack_name
from lodger.plan.leftovers import Leftover, Sought
from lodger.plan.names import Names, StackId
from lodger.plan.record import COMPONENT_TYPES, OUTPUT
from lodger.plan.stored import STACK_TYPE, StoredResource
from lodger.remote.export import Export
from lodger.remote.written import Written
from lodger.spec.layers import value_at
from lodger.spec.models import CLOUD_NAMES, Cloud

GROUP_TYPES = {type_ for cloud in CLOUD_NAMES for type_ in clouds.state(cloud).GROUP_TYPES}
_SUFFIX = re.compile(r"-([a-z2-7]{6})(?:-[a-z2-7]{8})?$")


@dataclass
class Remains:
    #: What the config asked to keep.
    kept: list[Leftover] = field(default_factory=list)
    #: What should have gone, in an order in which it can be deleted.
    left: list[Leftover] = field(default_factory=list)
    #: Those of `left` that the state lacks, so that no destroy would remove them.
    strays: list[Leftover] = field(default_factory=list)
    #: The reason, by what could not be listed.
    unknown: dict[str, str] = field(default_factory=dict)
    #: Whether a teammate's stack of the same name would have the same names.
    may_be_a_teammates: bool = False


def doomed_groups(export: Export) -> list[StoredResource]:
    """Those that Pulumi would delete, with all that anyone has put in them."""
    return [each for each in export.made if each.type in GROUP_TYPES and not each.stays]


def tidy_groups(before: Export) -> Iterator[str]:
    """Deletes the stack's groups that are empty, and says how each fared. `before` is the state from before destroy."""
    for cloud in CLOUD_NAMES:
        yield from clouds.live(cloud).remove_empty_groups(sought_on(before, cloud), doomed_groups(before))


def find_remains(before: Export) -> Remains:
    """`before` is the state from before destroy. What the cloud refuses to list is no error."""
    remains = Remains()
    wanted = {cloud: sought for cloud in CLOUD_NAMES if (sought := sought_on(before, cloud)).names}
    if not wanted:
        remains.unknown["the stack"] = "Neither the state nor a valid lodger:cluster config gives the stack's names."
    for cloud, sought in wanted.items():
        listing = clouds.live(cloud).leftovers(sought)
        found = {each.id.lower(): each for each in listing.found}
        for disk in map(clouds.live(cloud).kept_disk, sought.kept(clouds.state(cloud).DISK_TYPE)):
            # The state knows a disk that the cloud would not list, and a size that it would not show.
            if found[disk.id.lower()].gb is None if disk.id.lower() in found else listing.unknown:
                found[disk.id.lower()] = disk
        remains.kept += [each for each in found.values() if each.is_kept]
        remains.left += [each for each in found.values() if not each.is_kept]
        remains.unknown |= listing.unknown
        stored = {each.id.lower() for each in sought.entries}
        remains.strays += [each for key, each in found.items() if key not in stored and not each.is_kept]
        remains.may_be_a_teammates |= not sought.is_unique and bool(found.keys() - stored)
    return remains


def cluster_entries(export: Export, cloud: Cloud) -> list[StoredResource]:
    """Those of every cluster on that cloud, with the pending creates."""
    entries = (*export.resources, *export.pending_creates)
    return [each for each in entries if each.cloud == cloud]


def revoke_commands(export: Export) -> list[str]:
    """Among the components' outputs. Earlier releases left them in the stack's alone, mixed with the grants."""
    outputs = [each.outputs for each in export.resources if each.type in (STACK_TYPE, *COMPONENT_TYPES.values())]
    lines = dict.fromkeys(_texts(outputs))
    return [line for line in lines if any(clouds.state(cloud).REVOKES.match(line) for cloud in CLOUD_NAMES)]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def sought_on(export: Export, cloud: Cloud) -> Sought:
    """The config may have changed since the last `up`, so the names of both it and the state count."""
    written = Written.read(export)
    plan = written.plan if written.plan and written.plan.cloud == cloud else None
    entries, lines = cluster_entries(export, cloud), revoke_commands(export)
    stack = check_stack_name(export.stack)
    components = {each.cluster for each in entries} | ({plan.stack.component} if plan else set())
    shared = {Names.of(stack, StackId(export.project.name, stack, each), None).suffix for each in components}
    names = set(_stored_names(export, cloud, entries))
    if plan:
        names.add(plan.names)
        blueprint = clouds.blueprint(cloud).build_offline(plan, lambda _: False)
        lines += [line for line in blueprint.undo_commands if isinstance(line, str)]
    return Sought(names, shared, entries, plan, written.texts, lines)


def _stored_names(export: Export, cloud: Cloud, entries: list[StoredResource]) -> Iterator[Names]:
    recorded = {each.urn: value_at(each.outputs, (OUTPUT, "name")) for each in export.resources}
    for entry in entries:
        name = clouds.state(cloud).made_name(entry)
        if suffix := _SUFFIX.search(name):
            # Until an `up` has finished there is no record. A name is then read: the cluster's, and then the key.
            cluster = recorded.get(entry.parent) or name.rpartition(f"-{entry.key.partition('-')[0]}-")[0]
            yield Names(str(cluster or check_stack_name(export.stack)).lower(), suffix[1])
