"""What a folder's copy leaves out, as rsync's filter rules.

rsync can read an ignore file itself, but trips over a byte-order mark, takes a .gitignore's `data/*` for every folder
called data, and knows no `!`.
"""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import translate
from itertools import product
from pathlib import Path

from lodger.errors import InputError
from lodger.settings.task import Task

MAX_PATTERNS = 100_000
#: Each one doubles the number of rules that a line becomes.
MAX_DOUBLE_STARS = 6
_GIT, _SKY = ".gitignore", ".skyignore"
_ANY_DEPTH = "**"
_TRAILING_SPACE = re.compile(r"(\\.)| +$")
_SPECIAL = re.compile(r"\\(.)|\*+")
_WILDCARD = re.compile(r"[*?\[]")


def filter_rules(folder: Path, task: Task, never: Iterable[Path] = ()) -> tuple[str, ...]:
    """The first rule that matches a path decides. `never` holds paths that no setting brings back."""
    inside = (path.relative_to(folder) for path in never if path.is_relative_to(folder) and path != folder)
    rules = ["- .pulumi/", *(rule_against(str(path)) for path in inside)]
    rules += [f"- {pattern}" for pattern in task.exclude]
    # People write a .skyignore to send what Git ignores.
    has_sky = _SKY in task.ignore_files and (folder / _SKY).is_file()
    names = [name for name in task.ignore_files if not (has_sky and name == _GIT)]
    # Git's last matching line decides, and none of them brings back what another kind of file leaves out.
    patterns = sorted(_patterns(folder, names), key=lambda pattern: not pattern.is_gits)
    return (*rules, *(rule for pattern in reversed(patterns) for rule in pattern.rules()))


def rule_against(path: str) -> str:
    """Leaves out just this path, which starts at the copied folder."""
    return f"- /{_literal_name(path)}"


@dataclass(frozen=True)
class _Pattern:
    #: A glob for each level, from the copied folder down.
    parts: tuple[str, ...]
    keeps: bool
    only_folders: bool
    is_gits: bool

    def rules(self) -> Iterator[str]:
        sign, end = "+" if self.keeps else "-", "/" if self.only_folders else ""
        if len(self.parts) == 2 and self.parts[0] == _ANY_DEPTH:
            yield f"{sign} {self.parts[1]}{end}"
            return
        # For rsync, the slashes around ** are two, so it never stands for no folder at all.
        choices = [(f"/{part}", "") if part == _ANY_DEPTH else (f"/{part}",) for part in self.parts]
        for levels in product(*choices):
            yield f"{sign} {''.join(levels)}{end}"


class _Matcher:
    """Tells which folders need no visit. Most lines end in a plain name, by which they are looked up."""

    def __init__(self) -> None:
        self.patterns: list[_Pattern] = []
        self._by_name: dict[str, list[int]] = {}
        self._with_wildcard: list[int] = []
        self._globs: dict[str, re.Pattern[str]] = {}

    def add(self, pattern: _Pattern) -> None:
        name = pattern.parts[-1]
        (self._with_wildcard if _WILDCARD.search(name) else self._by_name.setdefault(name, [])).append(
            len(self.patterns)
        )
        self.patterns.append(pattern)

    def ignores(self, path: Sequence[str]) -> bool:
        candidates = (
            self.patterns[index] for index in sorted([*self._by_name.get(path[-1], ()), *self._with_wildcard])
        )
        matching = [
            each for each in candidates if self._is(path[-1], each.parts[-1]) and self._matches(each.parts, path)
        ]
        return bool(matching) and (not matching[-1].keeps or not all(each.is_gits for each in matching))

    def _matches(self, parts: Sequence[str], path: Sequence[str]) -> bool:
        if not parts or not path:
            return not parts and not path
        if parts[0] == _ANY_DEPTH:
            return any(self._matches(parts[1:], path[start:]) for start in range(len(path)))
        return self._is(path[0], parts[0]) and self._matches(parts[1:], path[1:])

    def _is(self, name: str, glob: str) -> bool:
        # fnmatch's own cache is too small for a long file.
        if glob not in self._globs:
            self._globs[glob] = re.compile(translate(glob))
        return bool(self._globs[glob].match(name))


def _patterns(root: Path, names: Sequence[str]) -> list[_Pattern]:
    """Those of a folder come after those above it. Like Git, it does not look into a folder that is ignored."""
    matcher = _Matcher()
    pending: list[tuple[str, ...]] = [()] if names else []
    while pending:
        place = pending.pop()
        folder = root.joinpath(*place)
        files = [(folder / name, name == _GIT) for name in names]
        for file, is_gits in [(root / ".git/info/exclude", True)] * (not place and _GIT in names) + files:
            for pattern in _read(file, place, is_gits=is_gits):
                matcher.add(pattern)
                if len(matcher.patterns) > MAX_PATTERNS:
                    raise InputError.at(str(file), f"takes the ignore files past {MAX_PATTERNS} lines. Use wildcards.")
        below = ((*place, name) for name in _subfolders(folder) if name != ".git")
        pending += [path for path in below if not matcher.ignores(path)]
    return matcher.patterns


def _subfolders(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:  # rsync will say so.
        return []


def _read(file: Path, place: Sequence[str], *, is_gits: bool) -> Iterator[_Pattern]:
    try:
        raw = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return
    except OSError as error:
        raise InputError.at(str(file), f"cannot be read: {error.strerror}. What it lists would be copied.") from None
    # UTF-16 is refused: a line that another program has appended in UTF-8 would be misread, and nothing would tell.
    if b"\0" in raw or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError.at(str(file), "is not UTF-8 text, so what it lists would be copied. Save it as UTF-8.")
    # As file names are, so that a line matches the same bytes in any locale.
    content = os.fsdecode(raw.removeprefix(codecs.BOM_UTF8))
    base = list(map(_literal_name, place))
    for number, line in enumerate(re.split(r"\r\n?|\n", content), start=1):
        text = _TRAILING_SPACE.sub(r"\1", line) if is_gits else line.strip()
        keeps = is_gits and text.startswith("!")
        if text.startswith("#") or not text[keeps:].strip("/"):
            continue
        text = text[keeps:]
        parts = [_glob(part) for part in text.split("/") if part]
        # Git ties a pattern to its folder by any slash but the last, and rsync only by a leading one.
        if not ("/" in text.rstrip("/") if is_gits else text.startswith("/")):
            parts.insert(0, _ANY_DEPTH)
        if parts[-1] == _ANY_DEPTH:
            parts.append("*")
        if parts.count(_ANY_DEPTH) > MAX_DOUBLE_STARS:
            raise InputError.at(f"{file}:{number}", f"has ** more than {MAX_DOUBLE_STARS - 1} times. Use fewer.")
        yield _Pattern((*base, *parts), keeps, text.endswith("/"), is_gits)


def _glob(part: str) -> str:
    if part == _ANY_DEPTH:
        return part
    return _SPECIAL.sub(lambda found: _literal(found[1]) if found[1] else "*", part.replace("[^", "[!"))


def _literal_name(name: str) -> str:
    return "".join(map(_literal, name))


def _literal(character: str) -> str:
    """In the one spelling that rsync and fnmatch share. A rule is one line."""
    return {"*": "[*]", "?": "[?]", "[": "[[]", "\\": "[\\\\]", "\n": "?", "\r": "?"}.get(character, character)
