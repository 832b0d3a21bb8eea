"""A stack file that is being changed: its text, and what that text means in its project."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lodger.config.input_files import InputFile
from lodger.config.overrides import record_of
from lodger.config.project import Project, check_stack_name
from lodger.config.stack_config import CLUSTER, OVERRIDES, StackConfig
from lodger.config.stack_edit import data_in, edited, save_text
from lodger.config.stack_file import read_stack_source, read_stack_text
from lodger.config.yaml_reader import Document
from lodger.model.names import StackId
from lodger.settings import first_choice
from lodger.settings.layers import Layer, leaves, merge_layers, value_at

_COMMENT = "lodger launch moved this stack. This is what you wrote; null marks a key that it added."
_OVERRIDES_COMMENT = "Lodger keeps these digests, to notice an edit of an input file that this file would hide."


@dataclass(frozen=True)
class StackDraft:
    project: Project
    stack: str
    #: The file's name in messages.
    source: str
    text: str

    @classmethod
    def read(cls, project: Project, stack: str) -> "StackDraft":
        source = project.read_stack(stack).source
        return cls(project, stack, source, read_stack_source(project.stack_path(stack), source))

    @property
    def stack_id(self) -> StackId:
        return StackId(self.project.name, check_stack_name(self.stack))

    @cached_property
    def config(self) -> StackConfig:
        return self.project.config_in(read_stack_text(self.text, self.source))

    @property
    def move(self) -> dict[str, Any]:
        """The patch that takes the first choice to the place in the file."""
        cluster = {key: value for key, value in self.config.cluster.items() if key != first_choice.KEY}
        return first_choice.patch(first_choice.restored(self.config.cluster), cluster)

    def at_first_choice(self) -> "StackDraft":
        if first_choice.KEY not in self.config.cluster:
            return self
        first = self.config.at_first_choice()
        from_files = [layer for layer in first.layers(self.project.root)[0] if layer.source != CLUSTER]
        cluster = _without_emptied(first.cluster, self.config.cluster, merge_layers(from_files))
        return self.with_cluster(cluster)

    def moved(self, move: Mapping[str, Any]) -> "StackDraft":
        """From the first choice."""
        return self.with_cluster(first_choice.moved(self.config.cluster, move))

    def recorded(
        self, before: StackConfig, sets: Sequence[Layer] = (), files: Sequence[InputFile] = ()
    ) -> "StackDraft":
        """With `lodger:overrides` for all that Lodger has written since `before`, at the options `sets` and `files`."""
        chosen = {path for layer in sets for path in leaves(layer.data)}
        record = record_of(self.config, self.project.root, before=before, chosen=chosen, given=files)
        return self if record == self.config.structured(OVERRIDES) else self.with_config({OVERRIDES: record})

    def with_cluster(self, cluster: Mapping[str, Any]) -> "StackDraft":
        if cluster == self.config.cluster:
            return self
        shared = self.project.config_in(Document(self.source, {"config": {}})).cluster
        return self.with_config({CLUSTER: None if cluster == shared else cluster})

    def with_config(self, values: Mapping[str, Any]) -> "StackDraft":
        """None removes a key."""
        data = data_in(self.text, self.source)
        config = dict(data.get("config") or {})
        for key, value in values.items():
            config[self._key(key)] = value
            if value is None:
                del config[self._key(key)]
        at = ("config", self._key(CLUSTER))
        text = edited(
            self.text,
            {**data, "config": config},
            self.source,
            comments={(*at, first_choice.KEY): _COMMENT, ("config", self._key(OVERRIDES)): _OVERRIDES_COMMENT},
        )
        return replace(self, text=text)

    def _key(self, full_key: str) -> str:
        """As the file spells it: a project that is called lodger may leave out the prefix."""
        written = data_in(self.text, self.source).get("config") or {}
        return next((key for key in written if self.project.full_key(key) == full_key), full_key)


def save_stack_text(project: Project, stack: str, text: str) -> None:
    save_text(project.stack_path(stack), text)


def _without_emptied(
    cluster: Mapping[str, Any], before: Any, from_files: Mapping[str, Any], path: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Drops the maps that held nothing but a move's keys. An empty one stays where it asks for something."""
    kept = {}
    for key, value in cluster.items():
        at = (*path, key)
        if isinstance(value, Mapping) and value_at(before, at):
            value = _without_emptied(value, before, from_files, at)
            asks = first_choice.is_switch(at) or path == ("pools",)
            if not value and (not asks or value_at(from_files, at) is not None):
                continue
        kept[key] = value
    return kept
