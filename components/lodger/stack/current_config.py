"""Takes from a stack's files what `status`, `stop` and `down` need, however many mistakes those files have."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from lodger.config.project import check_stack_name, reads_stack_config
from lodger.config.stack_config import FROM, StackConfig
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError, closest
from lodger.model import clouds
from lodger.model.disks import pool_and_name
from lodger.model.names import StackId
from lodger.model.plan import Plan
from lodger.model.stored import StoredResource, protect_problems
from lodger.planner.resolve import FOR_UP, resolve
from lodger.settings.layers import Layer, from_leaves, leaves, merge_layers, value_at
from lodger.stack.state import Export, raw_text

#: These decide what the stack's resources are called, and where they are.
_NAMING_KEYS = ("cloud", "name", "unique_id", "region", "zone", "gcp.project", "azure.resource_group")


@dataclass(frozen=True)
class CurrentConfig:
    """A program of the user's own gives the cluster its settings itself, and so has neither a plan nor a mistake."""

    export: Export
    #: This is empty if the stack file cannot be read.
    config: StackConfig
    #: With a mistake, the plan is right only about names and places. It is None if the mistake is in those.
    plan: Plan | None = None
    mistake: InputError | None = None

    @classmethod
    def read(cls, export: Export) -> "CurrentConfig":
        project, stack = export.project, export.stack
        try:
            config = project.config_if_any(stack)
        except InputError as error:
            return cls(export, StackConfig(), mistake=error)
        try:
            return cls(export, config, Target(stack).load(project.root, state=export).plan)
        except InputError as error:
            settings = cls(export, config)._unchecked_settings()
            if reads_stack_config(project) or "cloud" in settings or FROM in config.values:
                return cls(export, config, _plan_of_names(settings, export), error)
            return cls(export, config)

    @property
    def texts(self) -> dict[str, str]:
        """Returns the keys whose values are text, like the provider's."""
        return {key: text for key in self.config.values if (text := self.config.text(key))}

    def before_destroy(self) -> Export:
        """Returns the state as it would be had `keep` been applied. Raises if the state or the config protects it."""
        export = self.export
        refusal = f"The stack {export.stack} is protected, so nothing was destroyed."
        if protect_problems(export.resources, is_set=False):
            raise LodgerError(f"{refusal} Set protect to false, and run this first: pulumi up --stack {export.stack}")
        if export.made and protect_problems(export.made, is_set=self._says_protect()):
            raise LodgerError(f"{refusal} Remove protect from its file.")
        disks = [each for each in export.made if each.cloud and each.type == clouds.deployed(each.cloud).DISK_TYPE]
        kept = self._disks_to_keep(disks)
        entries = [replace(each, is_retained=True) if each in kept else each for each in export.resources]
        return replace(export, resources=entries)

    def _disks_to_keep(self, disks: Sequence[StoredResource]) -> Sequence[StoredResource]:
        """A mistake keeps every disk, since it may be a misspelt or misplaced `keep`."""
        if self.mistake or not self.plan:
            return disks if self.mistake else ()
        pools = self.plan.spec.pools
        keeps = {(pool, name): disk.keep for pool in pools for name, disk in pools[pool].disks.items()}
        stored = {pool_and_name(each.key) for each in disks}
        # A new disk with keep may be a stored one that was renamed, or whose pool was.
        may_be_renamed = any(keep for disk, keep in keeps.items() if disk not in stored)
        return [each for each in disks if keeps.get(pool_and_name(each.key), may_be_renamed)]

    def _says_protect(self) -> bool:
        """The key also counts where it is misspelt or misplaced, or in a file that cannot be parsed."""
        if not (self.plan or self.mistake):
            return False
        if self._unchecked_settings().get("protect"):
            return True
        project, document = self.export.project, self.config.document
        written = leaves(document.data if document else {})
        # The names of tags and variables are the user's own.
        keys = [path[-1] for path, value in written.items() if value is True and not {"tags", "envs"} & set(path)]
        unparsed = [] if document else [project.stack_path(self.export.stack)]
        with suppress(InputError):
            unparsed += [project.root / each for each in self.config.texts(FROM) if self.mistake]
        for file in unparsed:
            keys += re.findall(r"(?:^|[{,])[ \t\"']*([\w:]+)[ \t\"':]+true\b", raw_text(file), re.I | re.M)
        return any(closest(str(key).rstrip(":").rpartition(":")[2], ["protect"]) for key in keys)

    def _unchecked_settings(self) -> dict[str, Any]:
        without_files = StackConfig({key: value for key, value in self.config.values.items() if key != FROM})
        for readable in (self.config, without_files):
            with suppress(InputError):
                return merge_layers(readable.layers(self.export.project.root)[0])
        return {}


def _plan_of_names(settings: Mapping[str, Any], export: Export) -> Plan | None:
    paths = (tuple(key.split(".")) for key in _NAMING_KEYS)
    naming = from_leaves({path: value for path in paths if (value := value_at(settings, path)) is not None})
    layer = Layer("the config", {**naming, "pools": {"main": {}}})
    stack = StackId(export.project.name, check_stack_name(export.stack))
    try:
        return resolve([layer], stack, export.project.root, leave_open=FOR_UP)
    except InputError:
        return None
