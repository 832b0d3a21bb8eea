"""What a stack's config says today, as far as it can be read. A mistake must not keep anyone from ending a bill."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lodger.cluster.resolve import FOR_UP, resolve
from lodger.config.project import Project, check_stack_name
from lodger.config.stack_config import FROM, StackConfig
from lodger.config.target import Target
from lodger.errors import InputError, closest
from lodger.plan.disks import pool_and_name
from lodger.plan.model import Plan
from lodger.plan.names import StackId
from lodger.remote.export import Export
from lodger.scaffold.project_files import reads_stack_config
from lodger.spec.layers import Layer, from_leaves, leaves, merge_layers, value_at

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
