"""Copies local files to the nodes. pathspec decides what is ignored, and rsync is given the names that remain."""

import codecs
import os
import posixpath
import re
import shlex
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, product
from pathlib import Path

from pathspec import GitIgnoreSpec, Pattern

from lodger.errors import InputError, LodgerError
from lodger.jobs import Console, NodeError
from lodger.jobs.ssh import Client, Fleet, shell_file
from lodger.model.record import NodeRecord
from lodger.node.agent import FILE, FOLDER, LINK
from lodger.planner.task import node_path
from lodger.settings.task import Task

_LARGEST_KEY = 32 << 10
_HEADER = re.compile(rb"-----BEGIN ([A-Z ]*)PRIVATE KEY-----|PuTTY-User-Key-File-")
#: Size and time do not tell whether two files differ. A file that is overwritten gets the node's time, or else make and
#: Python's bytecode cache would go on using what they made of the old one. A new file keeps its own time.
_PASSES = (("--existing", "--checksum"), ("--ignore-existing", "--times", "--omit-dir-times"))
_NAMES_SHOWN = 5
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
    def _patterns(self) -> Sequence[Pattern]:
        text = re.sub(r"\[:(\w+):]", lambda found: _CLASSES.get(found[1], found[0]), self.pattern.rstrip("/"))
        # `re` would warn the user of a class like [[]. _END is escaped in case the line ends in a backslash.
        with warnings.catch_warnings(action="ignore"):
            return GitIgnoreSpec.from_lines([re.sub(r"/\*\*$", "/**/*", text) + f"\\{_END}"]).patterns

    def matches(self, path: str, is_folder: bool) -> bool:
        if self.pattern.endswith("/") and not is_folder:
            return False
        try:
            return bool(self._patterns) and bool(self._patterns[0].match_file(path.removeprefix(self.prefix)))
        except (ValueError, re.error):
            # As in Git, a malformed pattern matches nothing.
            return False


@dataclass(frozen=True)
class _IgnoreRules:
    """These rules hold in one folder."""

    file_names: Sequence[str]
    #: The key is the plain name in which a rule ends, if any, so that few lines of a long file are ever compiled.
    rules: Mapping[str, Sequence[_Rule]] = field(default_factory=dict)
    lines_read: Iterator[int] = field(default_factory=count)

    @classmethod
    def in_folder(cls, root: Path, exclude: Sequence[str], ignore_files: Sequence[str]) -> "_IgnoreRules":
        # People write a .skyignore to send what Git ignores.
        has_sky = _SKY in ignore_files and (root / _SKY).is_file()
        ignored = cls([name for name in ignore_files if not (has_sky and name == _GIT)])
        # To rsync, the slashes around ** are two, so it stands for at least one folder.
        ignored = ignored._with([each.replace("/**/", "/*/**/") for each in exclude], "task.exclude", "", is_git=False)
        if _GIT in ignored.file_names:
            return ignored._with_file(root / ".git/info/exclude", "", is_git=True)
        return ignored

    def enter(self, folder: Path, prefix: str) -> "_IgnoreRules":
        """Adds the ignore files of a folder. `prefix` is its path from the root."""
        ignored = self
        for name in self.file_names:
            ignored = ignored._with_file(folder / name, prefix, is_git=name == _GIT)
        return ignored

    def matches(self, path: str, *, is_folder: bool) -> bool:
        rules = [*self.rules.get("", ()), *self.rules.get(path.rpartition("/")[2], ())]
        rules.sort(key=lambda rule: rule.rank, reverse=True)
        # pathspec's ** does not match a line break.
        path = path.replace("\n", "\r") + _END
        return next((not rule.keeps for rule in rules if rule.matches(path, is_folder)), False)

    def _with_file(self, file: Path, prefix: str, *, is_git: bool) -> "_IgnoreRules":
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

    def _with(self, lines: Sequence[str], source: str, prefix: str, *, is_git: bool) -> "_IgnoreRules":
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
                rule = _Rule((not is_git, number), prefix.replace("\n", "\r"), pattern, keeps)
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


def shell_path(path: str, home: str = "HOME") -> str:
    """Returns a path on a node as one shell word, in which only a leading `~` has a meaning."""
    return f'"${home}"{shlex.quote(path[1:])}' if path.startswith("~") else shlex.quote(path)


@dataclass(frozen=True)
class Copy:
    source: Path
    #: It starts with `/` or `~`.
    target: str
    is_folder: bool
    exclude: Sequence[str] = ()
    ignore_files: Sequence[str] = ()
    #: No setting brings these paths back.
    never: frozenset[Path] = frozenset()

    @classmethod
    def of(cls, source: Path, written: str, task: Task, own_files: Collection[Path], mounts: Collection[str]) -> "Copy":
        """The copy of a folder leaves out `own_files`, and what would land in one of the `mounts`."""
        if not source.is_dir():
            is_into_folder = written == "~" or posixpath.basename(written) in ("", ".")
            target = node_path(posixpath.join(written, source.name) if is_into_folder else written)
            return cls(source.resolve(), target, False)
        source, target = source.resolve(), node_path(written)
        hidden = [source / mount.removeprefix(f"{target}/") for mount in mounts if mount.startswith(f"{target}/")]
        return cls(source, target, True, task.exclude, task.ignore_files, frozenset([*own_files, *hidden]))

    def contents(self) -> dict[str, str]:
        """Returns the kind of each path in the folder that is not left out. A folder comes before what it holds."""
        try:
            return dict(self._walk("", _IgnoreRules.in_folder(self.source, self.exclude, self.ignore_files)))
        except OSError as error:
            raise LodgerError(f"{self.source}/ cannot be copied: {error.filename}: {error.strerror}.") from None

    def _walk(self, prefix: str, ignored: _IgnoreRules) -> Iterator[tuple[str, str]]:
        ignored = ignored.enter(self.source / prefix, prefix)
        for entry in sorted(os.scandir(self.source / prefix), key=lambda entry: entry.name):
            kind = LINK if entry.is_symlink() else FOLDER if entry.is_dir() else FILE if entry.is_file() else None
            path, is_folder = prefix + entry.name, kind == FOLDER
            is_own = Path(entry) in self.never or (is_folder and entry.name == ".pulumi")
            if kind and not is_own and not ignored.matches(path, is_folder=is_folder):
                yield path, kind
                if is_folder:
                    yield from self._walk(f"{path}/", ignored)


def _private_keys(folder: Path, names: Iterable[str], login_key: str | None) -> set[str]:
    """The PEM formats also serve TLS, so such a key counts only if it is `login_key` or lies in a .ssh folder."""
    own = _start_of(Path(login_key)) if login_key else b""

    def is_key(file: Path) -> bool:
        content = _start_of(file)
        header = _HEADER.match(content)
        if header and (header[1] in (None, b"OPENSSH ") or ".ssh" in file.parts):
            return True
        # ssh also takes the public half of a key that an agent holds.
        return content == own and b"PRIVATE KEY" in content

    return {name for name in names if is_key(folder / name)}


def _start_of(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(_LARGEST_KEY).strip()
    return b""


@dataclass(frozen=True)
class Transfer:
    """This is what one copy sends, as it is found just before rsync runs."""

    copy: Copy
    #: The names in `kinds` start at this folder on the node.
    folder: str
    kinds: dict[str, str]
    #: The values are where the links point.
    links: dict[str, str] = field(default_factory=dict)
    #: These private keys are in the folder, and stay here.
    keys: Collection[str] = ()

    @classmethod
    def of(cls, copy: Copy, login_key: str | None) -> "Transfer":
        if not copy.is_folder:
            folder, name = posixpath.split(copy.target)
            return cls(copy, folder, {name: FILE})
        kinds = copy.contents()
        keys = _private_keys(copy.source, (name for name in kinds if kinds[name] == FILE), login_key)
        # Path.readlink would drop a closing slash.
        links = {name: os.readlink(copy.source / name) for name in kinds if kinds[name] == LINK}  # noqa: PTH115
        return cls(copy, copy.target, {name: kinds[name] for name in kinds if name not in keys}, links, keys)

    def names(self, without: Collection[str]) -> list[str]:
        """Leaves out the paths in `without`, and all that is under them."""
        starts = tuple(f"{name}/" for name in without)
        return [name for name in self.kinds if not f"{name}/".startswith(starts)]

    def commands(self, client: Client, node: NodeRecord, names: Sequence[str]) -> list[list[str]]:
        source = self.copy.source
        # Modes are not copied: those of a local folder could lock the user out of the home folder that it lands in.
        options = ["--links", "--executability", "--compress", f"--rsh={shlex.join(client.unattended_command)}"]
        # Versions of rsync differ in how they quote a remote path, so the shell is given the folder instead.
        options.append(f"--rsync-path=cd {shell_path(self.folder)} && rsync")
        if self.copy.is_folder:
            with tempfile.NamedTemporaryFile(dir=client.config_file.parent, delete=False) as listing:
                # rsync fails for a file that has gone since, and takes a name that starts with # or ; for a comment.
                listing.writelines(os.fsencode(f"/{name}\0") for name in names if os.path.lexists(source / name))
            options += ["--from0", f"--files-from={listing.name}", f"{source}/", f"{node.name}:./"]
        else:
            # The rsync of macOS lacks this option, so it is given only where it is needed.
            options += [] if re.fullmatch(r"[\w.-]+", names[0], re.ASCII) else ["--protect-args"]
            # A container's mount of a file would go on showing the one that was replaced.
            options += ["--inplace", str(source), f"{node.name}:./{names[0]}"]
        return [["rsync", *each, *options] for each in _PASSES]


def send_files(fleet: Fleet, node: NodeRecord, transfers: Sequence[Transfer], console: Console) -> None:
    # A copy into another's folder comes after it, and so wins.
    in_order = sorted(transfers, key=lambda each: each.copy.target)
    # The node is asked first, since even making a folder could write to a bucket.
    lists = [each.names(without=_in_the_way(fleet, node, each, console)) for each in in_order]
    calls = [f"{FOLDER if each.copy.is_folder else FILE}_for_copy {shell_path(each.copy.target)}" for each in transfers]
    prepared = fleet.ask(node, "prepare", None, script="\n".join([shell_file("prepare.sh"), "need_rsync", *calls]))
    if prepared["status"]:
        raise NodeError(f"file_mounts: {prepared['output'].strip().removeprefix('lodger: ')}")
    for line in prepared["output"].splitlines():
        console.say(f"{node.key} | {line}")
    for transfer, names in zip(in_order, lists, strict=True):
        for command in transfer.commands(fleet.client, node, names) if names else ():
            if failure := fleet.run_local(command):
                raise NodeError(f"copy to {transfer.copy.target}: {failure}")
        if links := {name: transfer.links[name] for name in names if name in transfer.links}:
            fleet.ask(node, "note_links", target=transfer.folder, links=links)


def _in_the_way(fleet: Fleet, node: NodeRecord, transfer: Transfer, console: Console) -> list[str]:
    """Returns the links and mounts that a task has put in a local path's place, which the copy must leave alone."""
    folder, kinds = transfer.folder, transfer.kinds
    found = fleet.ask(node, "in_the_way", target=folder, kinds=kinds, links=transfer.links)
    clashes = [name for name, own in found.items() if own in (FILE, FOLDER)][:_NAMES_SHOWN]
    if conflicts := "; ".join(f"{name} is a {found[name]} there and a {kinds[name]} here" for name in clashes):
        fix = "Move it away on the node, or list it under task.exclude."
        raise NodeError(f"the copy to {folder} would delete something: {conflicts}. {fix}")
    for kind in set(found.values()):
        shown = shorten([name for name, own in found.items() if own == kind])
        console.warn(f"{node.key}: not copied, because the node has a {kind} of that name in {folder}: {shown}")
    return list(found)


def shorten(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
