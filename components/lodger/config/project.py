"""Finds a Pulumi project and reads its stack files, without the Pulumi CLI."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lodger.config.stack_config import CLUSTER, FROM, KEYS, StackConfig
from lodger.config.yaml_reader import Document, read_project_file, read_stack_file, rewrite_warnings, space_warnings
from lodger.errors import Finding, InputError, LodgerError, Severity, closest, near_miss
from lodger.settings.layers import KeyPath, value_at
from lodger.settings.validate import is_setting

PROJECT_NAME = "lodger"
VENV = ".venv"
PROGRAM = "__main__.py"
SPARE_VENV = ".lodger-venv"
#: `lodger launch` keeps the Pulumi state here for a user who has no login.
STATE_FOLDER = ".lodger-state"
#: Pulumi reads it from the current folder, and fails in one that has no such folder.
STATE_URL = f"file://./{STATE_FOLDER}"

_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")
_STACK_FILE_KEYS = ("config", "encryptedkey", "encryptionsalt", "environment", "secretsprovider")
#: Pulumi.yaml may say these things of a config key.
_DECLARATION_KEYS = ("default", "description", "items", "secret", "type", "value")


def check_stack_name(stack: str) -> str:
    """Returns the stack's own name, without an organization or project before it."""
    name = stack.rpartition("/")[2]
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", name):
        raise InputError.at(f"'{stack}'", "is not a stack's name. Use letters, digits, hyphens, dots and underscores.")
    return name


@dataclass(frozen=True)
class Project:
    root: Path
    #: These are the contents of Pulumi.yaml.
    settings: dict[str, Any]
    suffix: str = ".yaml"
    #: The document gives warnings their line in Pulumi.yaml.
    document: Document | None = field(default=None, kw_only=True, compare=False)

    @classmethod
    def find(cls, start: Path) -> "Project | None":
        for folder in (start, *start.parents):
            for name in _PROJECT_FILES:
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
        """Returns the top of the project's Git repository, or else its own folder."""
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
        """Returns the stack's config over the project's own, as the program would see it."""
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
        return StackConfig(values, document, tuple(self._misreadings(document, describes_cluster)))

    def _misreadings(self, stack: Document, describes_cluster: bool) -> Iterator[Finding]:
        """Warns of what the two files say that is not read as it was meant."""
        yield from _misplaced_in_stack_file(stack)
        if describes_cluster:  # A program that gives the cluster its arguments may have keys with the same names.
            yield from _misplaced_under_config(stack, self.name)
        if own := self._cluster_path(stack):
            yield from rewrite_warnings(stack, own, "Pulumi")
            yield from space_warnings(stack, own)
        if not self.document:
            return
        yield from _misplaced_in_project_file(self.document)
        if shared := self._cluster_path(self.document):
            shared = (*shared, "default" if value_at(self.document.data, (*shared, "default")) else "value")
            if own:
                yield from _hidden_by_stack(self.document, shared, value_at(stack.data, own))
            else:
                yield from rewrite_warnings(self.document, shared, "Pulumi")

    def _cluster_path(self, document: Document) -> KeyPath | None:
        return next((("config", key) for key in document.data["config"] if self.full_key(key) == CLUSTER), None)

    def full_key(self, key: str) -> str:
        # Pulumi still reads the spelling of its first releases.
        return key.replace(":config:", ":", 1) if ":" in key else f"{self.name}:{key}"


def _declared(value: Any) -> Any:
    return value.get("value", value.get("default")) if isinstance(value, dict) else value


def project_files(venv: str = VENV) -> dict[str, str]:
    """Returns the text of each file of a new project, by name."""
    settings = f"""\
name: {PROJECT_NAME}
description: CPU and GPU clusters for Azure and GCP accounts where you have few rights
runtime:
  name: python
  options:
    # Otherwise a uv.lock or poetry.lock in any folder above decides which Python runs the program.
    toolchain: pip
    virtualenv: {venv}
stackConfigDir: stacks
options:
  # Otherwise destroy fails on a resource that the cloud or a person has already deleted.
  refresh: always
config:
  # Otherwise the provider lists regions at start-up, which takes one more permission.
  gcp:skipRegionValidation:
    value: true
"""
    return {"Pulumi.yaml": settings, PROGRAM: "from lodger.program import main\n\nmain()\n"}


def write_project(folder: Path, venv: str = VENV) -> None:
    """Writes Pulumi.yaml and __main__.py, and makes the folder for stack files."""
    (folder / "stacks").mkdir(parents=True, exist_ok=True)
    for name, text in project_files(venv).items():
        (folder / name).write_text(text, encoding="utf-8")


def _program_text(project: Project) -> bytes:
    main = project.root / str(project.settings.get("main") or "")
    program = main if main.is_file() else main / PROGRAM
    return program.read_bytes() if program.is_file() else b""


def runs_own_program(project: Project) -> bool:
    """Tells whether the program differs from the one that `lodger init` writes."""
    return _program_text(project).split() != project_files()[PROGRAM].encode().split()


def reads_stack_config(project: Project) -> bool:
    """Tells whether the program calls Lodger's, whatever else it does."""
    return bool(re.search(rb"lodger\.program|from lodger import .*\bprogram\b", _program_text(project)))


def _lacks_toolchain(project: Project) -> bool:
    """A program of the user's own may well belong to their uv project, so that one is left to them."""
    options = value_at(project.settings, ("runtime", "options"))
    is_open = isinstance(options, dict) and "virtualenv" in options and "toolchain" not in options
    return is_open and reads_stack_config(project)


def pin_toolchain(project: Project) -> list[str]:
    """Adds `toolchain: pip` to a project of an earlier release, and returns a note if it did.

    Without it, Pulumi 3.227 and later take a uv or Poetry project in a folder above for the program's own.
    """
    if not _lacks_toolchain(project):
        return []
    from lodger.config.stack_edit import update_file  # A command that only reads starts faster without ruamel.

    file = project.root / f"Pulumi{project.suffix}"
    update_file(file, {"runtime": {"options": {"toolchain": "pip"}}})
    return [f"{file.name} now has toolchain: pip, so that no uv.lock or poetry.lock chooses the program's packages."]


def toolchain_warnings(project: Project) -> list[str]:
    """Plain Pulumi has read the project file before any of Lodger's code could mend it."""
    locks = (folder / name for folder in (project.root, *project.root.parents) for name in ("uv.lock", "poetry.lock"))
    if not (_lacks_toolchain(project) and (lock := next(filter(os.path.exists, locks), None))):
        return []
    return [
        f"Pulumi 3.227 and later run this program with the packages of {lock}. "
        f"Add this to Pulumi{project.suffix}: toolchain: pip, beside virtualenv"
    ]


def lacks_state(project: Project) -> bool:
    """A clone of a project that keeps its state in itself has the setting, and not the folder."""
    url = os.environ.get("PULUMI_BACKEND_URL") or value_at(project.settings, ("backend", "url"))
    return url == STATE_URL and not (project.root / STATE_FOLDER).exists()


def require_state(project: Project) -> None:
    if lacks_state(project):
        raise LodgerError(
            f"This project keeps its state in {STATE_FOLDER}, which git ignores, and this copy has no such folder. "
            "Run the command in the copy that launched the stack."
        )


def own_files(project: Project) -> list[Path]:
    """Lists what is in a project only for Lodger and Pulumi."""
    venv, program = value_at(project.settings, ("runtime", "options", "virtualenv")), project.root / PROGRAM
    names = [*_PROJECT_FILES, ".lodger", STATE_FOLDER, SPARE_VENV, *([venv] if isinstance(venv, str) else [])]
    names += [PROGRAM] if program.is_file() and program.read_bytes() == project_files()[PROGRAM].encode() else []
    stacks = project.stacks_folder.resolve().glob(f"Pulumi.*{project.suffix}")
    return [*(project.root.resolve() / name for name in names), *stacks]


def ignore_local_files(folder: Path, venv: str) -> None:
    """Adds what belongs to one computer to .gitignore, which may be the user's own."""
    file = folder / ".gitignore"
    before = file.read_bytes() if file.exists() else b""
    listed = {line.strip().strip("/") for line in before.decode(errors="replace").splitlines()}
    added = "".join(f"{name}/\n" for name in (venv, ".lodger", "__pycache__") if name not in listed)
    if added:
        file.write_bytes(before + (b"\n" if before and not before.endswith(b"\n") else b"") + added.encode())


def _misplaced_in_stack_file(document: Document) -> Iterator[Finding]:
    for key in document.data:
        # A key of the user's own may be there to hold an anchor.
        if key not in _STACK_FILE_KEYS and key not in document.aliased:
            meant = closest(key, _STACK_FILE_KEYS)
            indent = f"Indent it under {'config' if ':' in key else CLUSTER}."
            fix = f"Did you mean '{meant}'?" if meant and not is_setting((key,)) else indent
            yield _warning(document, (key,), f"has no effect, because Pulumi reads no such key at the top level. {fix}")
    yield from _later_documents(document)


def _misplaced_in_project_file(document: Document) -> Iterator[Finding]:
    for key in document.data:
        if key != "name" and (key in KEYS or is_setting((key,))):
            yield _warning(document, (key,), f"has no effect at the top level. Put it in a stack file's {CLUSTER}.")
    for key, value in document.data["config"].items():
        for inner in value if key in KEYS and isinstance(value, dict) else ():
            if inner not in _DECLARATION_KEYS:
                yield _warning(document, ("config", key, inner), f"must be under `value:` in this file's {key}.")
    yield from _later_documents(document)


def _misplaced_under_config(document: Document, project: str) -> Iterator[Finding]:
    """Finds keys under `config` that look like Lodger's, and that Pulumi gives to the program or to a provider."""
    for key in document.data["config"]:
        namespace, _, name = key.rpartition(":")
        if (namespace or project) == "lodger" or key == "gcp:project":
            continue
        is_own = namespace in ("", project)
        setting = name if is_own else f"{namespace}.{name}"
        if (meant := f"lodger:{name}") in KEYS and (is_own or closest(namespace, ["lodger"])):
            yield _warning(document, ("config", key), f"has no effect on the cluster. Did you mean '{meant}'?")
        elif is_setting(tuple(setting.split("."))):
            yield _warning(document, ("config", key), f"has no effect on the cluster. Set {setting} under {CLUSTER}.")


def _hidden_by_stack(document: Document, under: KeyPath, own: object) -> Iterator[Finding]:
    """Finds the settings in Pulumi.yaml that a stack with a lodger:cluster of its own does without."""
    shared = value_at(document.data, under)
    for key in shared if isinstance(shared, dict) and isinstance(own, dict) else ():
        if value_at(own, (key,)) is None:
            message = f"has no effect, because the stack file's {CLUSTER} replaces this one whole. Repeat it there."
            yield _warning(document, (*under, key), message)


def _later_documents(document: Document) -> Iterator[Finding]:
    if document.unread_from:
        yield Finding(
            f"{document.source}:{document.unread_from}",
            "what follows has no effect, because Pulumi reads only the first YAML document. Move it above this line.",
            Severity.WARNING,
        )


def _warning(document: Document, path: KeyPath, message: str) -> Finding:
    return Finding(f"{path[-1]} ({document.place(path)})", message, Severity.WARNING, path=path)
