"""Finds a Pulumi project and reads its stack files, without the Pulumi CLI."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lodger.config import misplaced
from lodger.config.rewritten import badly_started, rewritten
from lodger.config.stack_config import CLUSTER, FROM, StackConfig
from lodger.config.stack_file import read_project_file, read_stack_file
from lodger.config.yaml_reader import Document
from lodger.errors import InputError, Problem, near_miss
from lodger.spec.layers import KeyPath, value_at

PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")


def check_stack_name(stack: str) -> str:
    """The stack's own name, without an organization or project before it."""
    name = stack.rpartition("/")[2]
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", name):
        raise InputError.at(f"'{stack}'", "is not a stack's name. Use letters, digits, hyphens, dots and underscores.")
    return name


@dataclass(frozen=True)
class Project:
    root: Path
    #: The content of Pulumi.yaml.
    settings: dict[str, Any]
    suffix: str = ".yaml"
    #: Pulumi.yaml as it was read, to give warnings a line.
    document: Document | None = field(default=None, kw_only=True, compare=False)

    @classmethod
    def find(cls, start: Path) -> "Project | None":
        for folder in (start, *start.parents):
            for name in PROJECT_FILES:
                if (file := folder / name).is_file():
                    document = read_project_file(file, name)
                    return cls(folder, document.data, file.suffix, document=document)
        return None

    @classmethod
    def require(cls, start: Path) -> "Project":
        if project := cls.find(start):
            return project
        raise InputError.at(str(start), "is in no Pulumi project. Change to one, or make one with: lodger init STACK")

    @property
    def name(self) -> str:
        return str(self.settings.get("name"))

    @property
    def warnings(self) -> list[str]:
        if value_at(self.settings, ("options", "refresh")) == "always":
            return []
        where = "refresh: always, under options" if "options" in self.settings else "options: {refresh: always}"
        return [
            "Without a refresh, pulumi destroy can fail on a resource that the cloud or a person has deleted. "
            f"Add this to Pulumi{self.suffix}: {where}"
        ]

    @property
    def repository(self) -> Path:
        """The top of its Git repository, or without one its own folder."""
        return next((each for each in (self.root, *self.root.parents) if (each / ".git").exists()), self.root)

    @property
    def stacks_folder(self) -> Path:
        return self.root / str(self.settings.get("stackConfigDir") or "")

    def stack_path(self, stack: str) -> Path:
        return self.stacks_folder / f"Pulumi.{check_stack_name(stack)}{self.suffix}"

    def stacks(self) -> list[str]:
        return sorted(file.stem.removeprefix("Pulumi.") for file in self.stacks_folder.glob(f"Pulumi.*{self.suffix}"))

    def read_stack(self, stack: str) -> Document:
        path = self.stack_path(stack)
        source = str(path.relative_to(self.root)) if path.is_relative_to(self.root) else str(path)
        if not path.is_file():
            hint = near_miss(stack, self.stacks()) or f" Write it with: lodger init {stack}"
            raise InputError.at(source, f"does not exist.{hint}")
        return read_stack_file(path, source)

    def config(self, stack: str) -> StackConfig:
        """The stack's config over the project's own, as the program would see it."""
        return self.config_in(self.read_stack(stack))

    def config_if_any(self, stack: str) -> StackConfig:
        """Pulumi writes no file for a stack without config."""
        return self.config(stack) if self.stack_path(stack).exists() else StackConfig()

    def config_in(self, document: Document) -> StackConfig:
        shared = {self.full_key(key): _declared(value) for key, value in self.settings["config"].items()}
        own = {self.full_key(key): value for key, value in document.data["config"].items()}
        # Pulumi does not merge the two: the stack's value takes the place of the project's, whole.
        values = {key: value for key, value in (shared | own).items() if value is not None}
        describes_cluster = FROM in values or bool(value_at(values, (CLUSTER, "cloud")))
        return StackConfig(values, document, tuple(self._misread(document, describes_cluster)))

    def _misread(self, stack: Document, describes_cluster: bool) -> Iterator[Problem]:
        yield from misplaced.in_stack_file(stack)
        # A program that gives the cluster its arguments may have keys of its own with the same names.
        yield from misplaced.beside_cluster(stack, self.name) if describes_cluster else ()
        yield from misplaced.in_project_file(self.document) if self.document else ()
        own, shared = self._cluster_path(stack), self._cluster_path(self.document)
        if own:
            yield from rewritten(stack, own, "Pulumi")
            yield from badly_started(stack, own)
        if shared and self.document:
            shared = (*shared, "default" if value_at(self.document.data, (*shared, "default")) else "value")
            if own:
                yield from misplaced.hidden(self.document, shared, value_at(stack.data, own))
            else:
                yield from rewritten(self.document, shared, "Pulumi")

    def _cluster_path(self, document: Document | None) -> KeyPath | None:
        keys = document.data["config"] if document else ()
        return next((("config", key) for key in keys if self.full_key(key) == CLUSTER), None)

    def full_key(self, key: str) -> str:
        # Pulumi still reads the spelling of its first releases.
        return key.replace(":config:", ":", 1) if ":" in key else f"{self.name}:{key}"


def _declared(value: Any) -> Any:
    return value.get("value", value.get("default")) if isinstance(value, dict) else value
