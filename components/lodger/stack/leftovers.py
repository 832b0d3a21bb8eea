"""Asks the cloud what a destroy has left of the stack."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lodger.config.project import Project, check_stack_name, reads_stack_config
from lodger.config.stack_config import FROM, StackConfig
from lodger.config.target import Target
from lodger.errors import InputError, closest
from lodger.model import clouds
from lodger.model.disks import pool_and_name
from lodger.model.live import Leftover, Sought
from lodger.model.names import Names, StackId
from lodger.model.plan import Plan
from lodger.model.record import COMPONENT_TYPES, OUTPUT
from lodger.model.stored import STACK_TYPE, StoredResource
from lodger.planner.resolve import FOR_UP, resolve
from lodger.settings.layers import Layer, from_leaves, leaves, merge_layers, value_at
from lodger.settings.models import CLOUD_NAMES, Cloud
from lodger.stack.state import Export

#: All that decides what the stack's resources are called, and where they are.
_PLACING = (
    ("cloud",),
    ("name",),
    ("unique_id",),
    ("region",),
    ("zone",),
    ("gcp", "project"),
    ("azure", "resource_group"),
)


@dataclass(frozen=True)
class Written:
    """The default is for a program of the user's own, which gives the cluster its settings itself."""

    #: The keys whose values are text, like the provider's.
    texts: Mapping[str, str] = field(default_factory=dict)
    #: With a mistake, it is right only about names and places. None if the mistake is in those.
    plan: Plan | None = None
    is_protected: bool = False
    mistake: InputError | None = None

    @classmethod
    def read(cls, export: Export) -> "Written":
        project, stack = export.project, export.stack
        try:
            config = project.config_if_any(stack)
        except InputError as error:
            return cls(mistake=error)
        texts = {key: text for key in config.values if (text := config.text(key))}
        try:
            plan = Target(stack).load(project.root, state=export).plan
            return cls(texts, plan, plan.spec.protect or _tries_to_protect(config))
        except InputError as error:
            settings = _unchecked(config, project)
            if not (reads_stack_config(project) or "cloud" in settings or FROM in config.values):
                return cls(texts)
            is_protected = bool(settings.get("protect")) or _tries_to_protect(config)
            return cls(texts, _placed(settings, project, stack), is_protected, error)

    def kept(self, disk_keys: Sequence[str]) -> list[str]:
        """Given all the stored data disks. A mistake keeps each, since it may be a misspelt or misplaced `keep`."""
        if self.mistake or not self.plan:
            return list(disk_keys) if self.mistake else []
        pools = self.plan.spec.pools
        keeps = {(pool, name): disk.keep for pool in pools for name, disk in pools[pool].disks.items()}
        stored = set(map(pool_and_name, disk_keys))
        # A new disk with keep may be a stored one that was renamed, or whose pool was.
        may_be_renamed = any(keep for disk, keep in keeps.items() if disk not in stored)
        return [key for key in disk_keys if keeps.get(pool_and_name(key), may_be_renamed)]


def _tries_to_protect(config: StackConfig) -> bool:
    """Also where the key is misspelt or misplaced. The names of tags and variables are the user's own."""
    return any(
        value is True and closest(str(path[-1]).rpartition(":")[2], ["protect"])
        for path, value in leaves(config.document.data if config.document else {}).items()
        if not {"tags", "envs"}.intersection(path)
    )


def _unchecked(config: StackConfig, project: Project) -> dict[str, Any]:
    for readable in (config, StackConfig({key: value for key, value in config.values.items() if key != FROM})):
        with suppress(InputError):
            return merge_layers(readable.layers(project.root)[0])
    return {}


def _placed(settings: Mapping[str, Any], project: Project, stack: str) -> Plan | None:
    placing = from_leaves({path: value for path in _PLACING if (value := value_at(settings, path)) is not None})
    layer = Layer("the config", {**placing, "pools": {"main": {}}})
    try:
        return resolve([layer], StackId(project.name, check_stack_name(stack)), project.root, leave_open=FOR_UP)
    except InputError:
        return None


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
