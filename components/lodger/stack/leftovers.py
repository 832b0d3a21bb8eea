"""Asks the cloud what it holds under a stack's names, such as what a destroy has left."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from lodger.config.project import check_stack_name
from lodger.model import clouds
from lodger.model.live import Leftover, StackQuery
from lodger.model.names import Names, StackId
from lodger.model.record import COMPONENT_TYPES, OUTPUT
from lodger.model.stored import STACK_TYPE, StoredResource
from lodger.settings.layers import value_at
from lodger.settings.models import CLOUD_NAMES, Cloud
from lodger.stack.current_config import CurrentConfig
from lodger.stack.state import Export

GROUP_TYPES = {type_ for cloud in CLOUD_NAMES for type_ in clouds.deployed(cloud).GROUP_TYPES}
_SUFFIX = re.compile(r"-([a-z2-7]{6})(?:-[a-z2-7]{8})?$")


@dataclass
class Leftovers:
    #: The config asked to keep these.
    kept: list[Leftover] = field(default_factory=list)
    #: These should have gone. They come in an order in which they can be deleted.
    left: list[Leftover] = field(default_factory=list)
    #: The state lacks these of `left`, so no destroy would remove them.
    untracked: list[Leftover] = field(default_factory=list)
    #: The keys say what could not be listed, and the values say why.
    unknown: dict[str, str] = field(default_factory=dict)
    #: A teammate's stack of the same name would have the same names.
    may_be_a_teammates: bool = False


def doomed_groups(export: Export) -> list[StoredResource]:
    """Returns the groups that Pulumi would delete, with all that anyone has put in them."""
    return [each for each in export.made if each.type in GROUP_TYPES and not each.stays]


def tidy_groups(before: Export) -> Iterator[str]:
    """Deletes the stack's groups that are empty, and says how each fared. `before` is the state from before destroy."""
    config = CurrentConfig.read(before)
    for cloud in CLOUD_NAMES:
        yield from clouds.deployed(cloud).remove_empty_groups(_query(before, config, cloud), doomed_groups(before))


def find_leftovers(before: Export) -> Leftovers:
    """`before` is the state from before destroy. What the cloud refuses to list is no error."""
    leftovers = Leftovers()
    wanted = queries_by_cloud(before, CurrentConfig.read(before))
    if not wanted:
        leftovers.unknown["the stack"] = "Neither the state nor a valid lodger:cluster config gives the stack's names."
    for cloud, query in wanted.items():
        listing = clouds.deployed(cloud).leftovers(query)
        found = {each.id.lower(): each for each in listing.found}
        for disk in map(clouds.deployed(cloud).kept_disk, query.kept(clouds.deployed(cloud).DISK_TYPE)):
            # The state knows a disk that the cloud would not list, and a size that it would not show.
            if found[disk.id.lower()].gb is None if disk.id.lower() in found else listing.unknown:
                found[disk.id.lower()] = disk
        leftovers.kept += [each for each in found.values() if each.is_kept]
        leftovers.left += [each for each in found.values() if not each.is_kept]
        leftovers.unknown |= listing.unknown
        stored = {each.id.lower() for each in query.entries}
        leftovers.untracked += [each for key, each in found.items() if key not in stored and not each.is_kept]
        leftovers.may_be_a_teammates |= not query.is_unique and bool(found.keys() - stored)
    return leftovers


def revoke_commands(export: Export) -> list[str]:
    """They are among the components' outputs. Earlier releases left them in the stack's, mixed with the grants."""
    outputs = [each.outputs for each in export.resources if each.type in (STACK_TYPE, *COMPONENT_TYPES.values())]
    lines = dict.fromkeys(_texts(outputs))
    return [line for line in lines if any(clouds.deployed(cloud).REVOKES.match(line) for cloud in CLOUD_NAMES)]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def queries_by_cloud(export: Export, config: CurrentConfig) -> dict[Cloud, StackQuery]:
    """The config may have changed since the last `up`, so the names of both it and the state count."""
    return {cloud: query for cloud in CLOUD_NAMES if (query := _query(export, config, cloud)).names}


def _query(export: Export, config: CurrentConfig, cloud: Cloud) -> StackQuery:
    plan = config.plan if config.plan and config.plan.cloud == cloud else None
    entries = [each for each in (*export.resources, *export.pending_creates) if each.cloud == cloud]
    lines = revoke_commands(export)
    stack = check_stack_name(export.stack)
    components = {each.cluster for each in entries} | ({plan.stack.component} if plan else set())
    shared = {Names.of(stack, StackId(export.project.name, stack, each), None).suffix for each in components}
    names = set(_stored_names(export, cloud, entries))
    if plan:
        names.add(plan.names)
        blueprint = clouds.resources(cloud).build_offline(plan, lambda _: False)
        lines += [line for line in blueprint.undo_commands if isinstance(line, str)]
    return StackQuery(names, shared, entries, plan, config.texts, lines)


def _stored_names(export: Export, cloud: Cloud, entries: list[StoredResource]) -> Iterator[Names]:
    recorded = {each.urn: value_at(each.outputs, (OUTPUT, "name")) for each in export.resources}
    for entry in entries:
        name = clouds.deployed(cloud).made_name(entry)
        if suffix := _SUFFIX.search(name):
            # Until an `up` has finished there is no record. A name is then read: the cluster's, and then the key.
            cluster = recorded.get(entry.parent) or name.rpartition(f"-{entry.key.partition('-')[0]}-")[0]
            yield Names(str(cluster or check_stack_name(export.stack)).lower(), suffix[1])
