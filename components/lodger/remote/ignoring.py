"""What a folder's copy leaves out, as rsync's filter rules.

rsync can read a .gitignore itself, but takes `data/*` for every folder called data and knows no `!`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from lodger.spec.task import Task

_GIT, _SKY = ".gitignore", ".skyignore"
_ANY_DEPTH = "**"
_TRAILING_SPACE = re.compile(r"(\\.)| +$")
_SPECIAL = re.compile(r"\\(.)|\*+")


def filter_rules(folder: Path, task: Task) -> tuple[str, ...]:
    """The first rule that matches a path decides."""
    rules = [f"- {pattern}" for pattern in task.exclude]
    rules += [f":- {name}" for name in task.ignore_files if name != _GIT]
    if _SKY in task.ignore_files and (folder / _SKY).is_file():
        # People write a .skyignore to send what Git ignores. Only .gitignore lists what Lodger keeps locally.
        rules += ["- /.lodger/", "- /.lodger-venv/"]
    elif _GIT in task.ignore_files:
        rules += [rule for pattern in reversed(_git_patterns(folder)) for rule in pattern.rules()]
    return tuple(rules)


@dataclass(frozen=True)
class _Pattern:
    #: A glob for each level, from the copied folder down.
    parts: tuple[str, ...]
    keeps: bool
    only_folders: bool

    def rules(self) -> Iterator[str]:
        # For rsync, the slashes around ** are two, so it never stands for no folder at all.
        choices = [(f"/{part}", "") if part == _ANY_DEPTH else (f"/{part}",) for part in self.parts]
        for levels in product(*choices):
            yield f"{'+' if self.keeps else '-'} {''.join(levels)}{'/' if self.only_folders else ''}"


def _git_patterns(root: Path) -> list[_Pattern]:
    """Later ones win. Like Git, it does not look into a folder that is ignored."""
    found = _read(root / ".git/info/exclude", ())
    pending: list[tuple[tuple[str, ...], list[_Pattern]]] = [((), list(found))]
    while pending:
        place, above = pending.pop()
        folder = root.joinpath(*place)
        own = _read(folder / _GIT, place)
        found += own
        patterns = above + own
        for name in _subfolders(folder):
            last = next((each for each in reversed(patterns) if _matches(each.parts, (*place, name))), None)
            if name != ".git" and (last is None or last.keeps):
                pending.append(((*place, name), patterns))
    return found


def _subfolders(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:  # rsync will say so.
        return []


def _matches(parts: Sequence[str], path: Sequence[str]) -> bool:
    if not parts or not path:
        return not parts and not path
    if parts[0] == _ANY_DEPTH:
        return any(_matches(parts[1:], path[start:]) for start in range(len(path)))
    return fnmatchcase(path[0], parts[0]) and _matches(parts[1:], path[1:])


def _read(file: Path, place: Sequence[str]) -> list[_Pattern]:
    try:
        lines = os.fsdecode(file.read_bytes()).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    except OSError:
        return []
    base = ["".join(map(_literal, name)) for name in place]
    patterns = []
    for line in lines:
        text = _TRAILING_SPACE.sub(r"\1", line).removeprefix("!")
        if line.startswith("#") or "\0" in line or not text.strip("/"):
            continue
        parts = [_glob(part) for part in text.split("/") if part]
        if "/" not in text.rstrip("/"):
            parts.insert(0, _ANY_DEPTH)
        if parts[-1] == _ANY_DEPTH:
            parts.append("*")
        patterns.append(_Pattern((*base, *parts), line.startswith("!"), text.endswith("/")))
    return patterns


def _glob(part: str) -> str:
    if part == _ANY_DEPTH:
        return part
    return _SPECIAL.sub(lambda found: _literal(found[1]) if found[1] else "*", part.replace("[^", "[!"))


def _literal(character: str) -> str:
    """In the one spelling that rsync and fnmatch share."""
    return {"*": "[*]", "?": "[?]", "[": "[[]", "\\": "[\\\\]"}.get(character, character)
