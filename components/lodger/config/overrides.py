"""Keeps what Lodger wrote into `lodger:cluster` from hiding a later edit of an input file.

`lodger:overrides` holds a digest of what the files said under each key that Lodger wrote, and of each task file that
it copied from outside the project. A digest says that a value has changed without repeating it, since a task file that
git ignores may hold a token.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lodger.config.input_files import InputFile, read_layers
from lodger.config.stack_config import CLUSTER, OVERRIDES, StackConfig
from lodger.errors import Finding, InputError
from lodger.settings import first_choice
from lodger.settings.findings import Findings
from lodger.settings.layers import Layer, dotted, leaves, merge_layers, value_at
from lodger.settings.models import RUN_KEYS

SettingPath = tuple[str, ...]

_KEYS, _COPIED, _UNSET = "keys", "copied", "unset"
#: A task may be renamed without its cluster.
_NEVER_FOLLOW_A_FILE = ("name", "unique_id", first_choice.KEY)
_LONGEST_VALUE = 60


@dataclass(frozen=True)
class _Override:
    path: SettingPath
    #: Like "task.envs.LR (task.yaml:3)".
    where: str
    in_files: Any
    in_stack: Any

    @property
    def hides_a_value(self) -> bool:
        return self.in_stack != {} and self.in_files not in (None, {}) and str(self.in_files) != str(self.in_stack)

    @property
    def digest(self) -> str:
        return _UNSET if self.in_files is None else _digest(json.dumps(self.in_files, sort_keys=True, default=str))


def is_of_task(path: SettingPath) -> bool:
    return path[0] in RUN_KEYS or (path[0], *path[2:3]) == ("pools", "task")


def check_overrides(
    config: StackConfig, root: Path, files: Sequence[InputFile] = (), sets: Sequence[Layer] = (), *, task: bool = True
) -> list[str]:
    """Raises for each edit that the stack file hides. Without `task`, only for those that `pulumi up` would act on.

    Returns a note for each other value that it overrides, if that is the task's, a count, or has no digest.
    """
    record, given = _record(config), {path for layer in sets for path in leaves(layer.data)}
    hiding = [
        each
        for each in _overrides(config, root, files)
        if each.hides_a_value and each.path not in given and (task or not is_of_task(each.path))
    ]
    problems = [_conflict(each) for each in hiding if record[_KEYS].get(dotted(each.path), each.digest) != each.digest]
    if problems := [*problems, *(_edited_copies(record[_COPIED], root) if task else ())]:
        raise InputError(problems)
    return [
        f"{each.where}: {_shown(each.in_files)} gives way to {_shown(each.in_stack)} in the stack file."
        for each in hiding
        if is_of_task(each.path) or each.path[-1] == "count" or dotted(each.path) not in record[_KEYS]
    ]


def record_of(
    config: StackConfig,
    root: Path,
    *,
    before: StackConfig,
    chosen: Collection[SettingPath] = (),
    given: Sequence[InputFile] = (),
) -> dict[str, Any] | None:
    """`lodger:overrides` for a `config` that Lodger has made of `before`.

    The user has just `chosen` some keys, which settles any conflict there, and perhaps `given` new input files.
    """
    earlier, present, older = _record(before), set(map(dotted, _paths(config))), _paths(before)
    keys = {key: digest for key, digest in earlier[_KEYS].items() if key in present}
    overrides = _overrides(config, root)
    keys |= {dotted(each.path): each.digest for each in overrides if each.path in chosen or each.path not in older}
    copied = dict(_copies(given, config, root)) if given else earlier[_COPIED]
    return {name: part for name, part in {_KEYS: keys, _COPIED: copied}.items() if part} or None


def _paths(config: StackConfig) -> set[SettingPath]:
    """With those that a move has taken out for now."""
    return {*leaves(config.cluster), *leaves(config.at_first_choice().cluster)}


def _record(config: StackConfig) -> dict[str, Mapping[str, Any]]:
    written = config.structured(OVERRIDES) or {}
    parts = {name: value_at(written, (name,)) or {} for name in (_KEYS, _COPIED)}
    if not all(isinstance(each, Mapping) for each in (written, *parts.values())):
        raise InputError.at(OVERRIDES, "is not as Lodger wrote it. Restore it, or remove it from the stack file.")
    return parts


def _overrides(config: StackConfig, root: Path, more: Sequence[InputFile] = ()) -> list[_Override]:
    if not (files := [*config.files(root), *more]):
        return []
    layers = _read(files, config)
    merged, places = merge_layers(layers), Findings(layers)
    return [
        _Override(path, places.where(path), value_at(merged, path), value)
        for path, value in leaves(config.cluster).items()
        if path[0] not in _NEVER_FOLLOW_A_FILE
    ]


def _read(files: Sequence[InputFile], config: StackConfig) -> list[Layer]:
    """Under as few settings as will do. A file leaves out a region, for one, that the settings over it overrule."""
    first = config.at_first_choice().cluster
    with suppress(InputError):
        return read_layers(files, [Layer(CLUSTER, {"cloud": first.get("cloud")})], default_sizes=False)
    return read_layers(files, [Layer(CLUSTER, first)], default_sizes=False)


def _copies(files: Sequence[InputFile], config: StackConfig, root: Path) -> Iterator[tuple[str, str]]:
    kept = {file.path.resolve() for file in config.files(root)}
    if all(file.path.resolve() in kept for file in files):
        return
    for file, layer in zip(files, _read(files, config), strict=True):
        if file.path.resolve() not in kept and layer.data.get("task") and (digest := _file_digest(file.path)):
            yield Path(os.path.relpath(file.path.resolve(), root.resolve())).as_posix(), digest


def _edited_copies(copied: Mapping[str, Any], root: Path) -> Iterator[Finding]:
    """A file that is not there may be on a teammate's computer."""
    for name, digest in copied.items():
        if _file_digest(path := root.resolve() / name) not in (None, digest):
            yield Finding(
                os.path.relpath(path),
                "was edited after it was copied into the stack file. To copy it again, pass it to lodger launch with "
                f"--from. To keep the copy, remove the file's line from {OVERRIDES}.",
            )


def _conflict(override: _Override) -> Finding:
    key, in_stack = dotted(override.path), _shown(override.in_stack)
    return Finding(
        override.where,
        f"has changed to {_shown(override.in_files)}, and the stack file still overrides it with {in_stack}. "
        f"To use the new value, remove {key} from {CLUSTER}. "
        f"Otherwise undo the edit, or choose a value with: lodger launch STACK --set {key}=VALUE",
    )


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _file_digest(path: Path) -> str | None:
    """Only of a plain file, since a pipe can be read just once."""
    try:
        return _digest(path.read_text(encoding="utf-8", errors="replace")) if path.is_file() else None
    except OSError:
        return None


def _digest(text: str) -> str:
    return f"sha256-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"
