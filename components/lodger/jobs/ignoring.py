"""Decides what the copy of a folder leaves out. pathspec does the matching, for rsync's patterns too."""

import codecs
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, product
from pathlib import Path

from pathspec import GitIgnoreSpec

from lodger.errors import InputError

MAX_PATTERNS = 100_000
#: Each one multiplies the time that a match takes.
_MAX_DOUBLE_STARS = 5
_GIT, _SKY = ".gitignore", ".skyignore"
#: pathspec lets a pattern match all that is under a match, and a `!` line would then bring back too much. With this
#: character after both the pattern and the path, only the whole path can match.
_END = "\0"
#: Git and rsync know these classes, and pathspec does not.
_CLASSES = {"alnum": "0-9A-Za-z", "alpha": "A-Za-z", "digit": "0-9", "lower": "a-z", "upper": "A-Z", "space": " \t-\r"}


@dataclass(frozen=True)
class _Rule:
    #: Of the rules that match a path, the one with the highest rank decides.
    rank: tuple[bool, int]
    #: This is the path of the ignore file's folder, with a closing slash.
    prefix: str
    pattern: str
    keeps: bool

    @cached_property
    def _spec(self) -> GitIgnoreSpec:
        text = re.sub(r"\[:(\w+):]", lambda found: _CLASSES.get(found[1], found[0]), self.pattern.rstrip("/"))
        # `re` would warn the user of a class like [[]. _END is escaped in case the line ends in a backslash.
        with warnings.catch_warnings(action="ignore"):
            return GitIgnoreSpec.from_lines([re.sub(r"/\*\*$", "/**/*", text) + f"\\{_END}"])

    def matches(self, path: str, is_folder: bool) -> bool:
        if self.pattern.endswith("/") and not is_folder:
            return False
        try:
            # pathspec's ** does not match a line break.
            return self._spec.match_file(path.removeprefix(self.prefix).replace("\n", "\r") + _END)
        except (ValueError, re.error):
            # As in Git, a malformed pattern matches nothing.
            return False


@dataclass(frozen=True)
class Ignored:
    """The rules that hold in one folder."""

    file_names: Sequence[str]
    #: The key is the plain name in which a rule ends, if any, so that few lines of a long file are ever compiled.
    rules: Mapping[str, Sequence[_Rule]] = field(default_factory=dict)
    lines_read: Iterator[int] = field(default_factory=count)

    @classmethod
    def in_folder(cls, root: Path, exclude: Sequence[str], ignore_files: Sequence[str]) -> "Ignored":
        # People write a .skyignore to send what Git ignores.
        has_sky = _SKY in ignore_files and (root / _SKY).is_file()
        ignored = cls([name for name in ignore_files if not (has_sky and name == _GIT)])
        # To rsync, the slashes around ** are two, so it stands for at least one folder.
        ignored = ignored._with([each.replace("/**/", "/*/**/") for each in exclude], "task.exclude", "", is_git=False)
        return (
            ignored._with_file(root / ".git/info/exclude", "", is_git=True) if _GIT in ignored.file_names else ignored
        )

    def entering(self, folder: Path, prefix: str) -> "Ignored":
        """Adds the ignore files of a folder. `prefix` is its path from the root."""
        ignored = self
        for name in self.file_names:
            ignored = ignored._with_file(folder / name, prefix, is_git=name == _GIT)
        return ignored

    def matches(self, path: str, *, is_folder: bool) -> bool:
        rules = [*self.rules.get("", ()), *self.rules.get(path.rpartition("/")[2], ())]
        rules.sort(key=lambda rule: rule.rank, reverse=True)
        return next((not rule.keeps for rule in rules if rule.matches(path, is_folder)), False)

    def _with_file(self, file: Path, prefix: str, *, is_git: bool) -> "Ignored":
        try:
            raw = file.read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return self
        except OSError as error:
            message = f"cannot be read: {error.strerror}. What it lists would be copied."
            raise InputError.at(str(file), message) from None
        # UTF-16 is refused: a line that another program has appended in UTF-8 would be misread, and nothing would tell.
        if b"\0" in raw or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError.at(str(file), "is not UTF-8 text, so what it lists would be copied. Save it as UTF-8.")
        # The lines are decoded as file names are, so that they match the same bytes in any locale.
        decoded = map(os.fsdecode, raw.removeprefix(codecs.BOM_UTF8).splitlines())
        lines = (re.sub(r"(\\.)| +$", r"\1", line) if is_git else line.strip() for line in decoded)
        return self._with([line for line in lines if not line.startswith("#")], str(file), prefix, is_git=is_git)

    def _with(self, lines: Sequence[str], source: str, prefix: str, *, is_git: bool) -> "Ignored":
        rules = {name: list(each) for name, each in self.rules.items()}
        for line in (line for line in lines if line.strip("/")):
            if (number := next(self.lines_read)) >= MAX_PATTERNS:
                raise InputError.at(source, f"takes the ignore files past {MAX_PATTERNS} lines. Use wildcards.")
            if line.count("**") > _MAX_DOUBLE_STARS:
                raise InputError.at(source, f"has ** more than {_MAX_DOUBLE_STARS} times in {line[:40]}. Use fewer.")
            keeps = is_git and line.startswith("!")
            for pattern in [_anchor(line[keeps:])] if is_git else _from_rsync(line):
                name = pattern.rstrip("/").rpartition("/")[2]
                # Git's last matching line decides, and none of them brings back what rsync's patterns leave out.
                rule = _Rule((not is_git, number), prefix, pattern, keeps)
                rules.setdefault("" if re.search(r"[*?[\\]", name) else name, []).append(rule)
        return replace(self, rules=rules)


def _anchor(pattern: str) -> str:
    """Spells out where a line of Git's may match, so that pathspec does not take its first character for a ! or #."""
    return f"/{pattern.lstrip('/')}" if "/" in pattern.rstrip("/") else f"**/{pattern}"


def _from_rsync(pattern: str) -> Iterator[str]:
    """To rsync, only a leading slash ties a pattern to its folder, and ** crosses folders also inside a name."""
    pattern = re.sub(r"/\*\*\*$", "/", pattern if pattern.startswith("/") else f"**/{pattern}")
    first, *rest = re.split(r"(?<=[^/*])\*\*+|\*\*+(?=[^/*])", pattern)
    return map("".join, product([first], *((f"*{each}", f"*/**/*{each}") for each in rest)))
