"""Copies of local files on the nodes: where they go, and the commands that make them."""

import os
import posixpath
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lodger.errors import LodgerError
from lodger.jobs.ignoring import filter_rules, rule_against
from lodger.jobs.ssh import Client, shell_file, summary
from lodger.model.record import NodeRecord
from lodger.node.host import FILE, FOLDER, LINK
from lodger.settings.task import Task

_LARGEST_KEY = 32 << 10
_HEADER = re.compile(rb"-----BEGIN ([A-Z ]*)PRIVATE KEY-----|PuTTY-User-Key-File-")


def private_keys(folder: Path, names: Iterable[str], login_key: str | None) -> tuple[str, ...]:
    """The PEM formats also serve TLS, so such a key counts only if it is `login_key` or lies in a .ssh folder."""
    own = _start_of(Path(login_key)) if login_key else b""

    def is_key(file: Path) -> bool:
        content = _start_of(file)
        header = _HEADER.match(content)
        if header and (header[1] in (None, b"OPENSSH ") or ".ssh" in file.parts):
            return True
        # ssh also takes the public half of a key that an agent holds.
        return content == own and b"PRIVATE KEY" in content

    return tuple(name for name in names if is_key(folder / name))


def _start_of(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(_LARGEST_KEY).strip()
    return b""


#: SkyPilot's name for it, which many tasks spell out.
WORKDIR = "~/sky_workdir"
_LISTED = re.compile(rb"^([-dl])\S+ +\S+ \S+ \S+ (.+)$", re.MULTILINE)
#: Size and time do not tell whether two files differ. A file that is overwritten gets the node's time, or else make and
#: Python's bytecode cache would go on using what they made of the old one. A new file keeps its own time.
_PASSES = (("--existing", "--checksum"), ("--ignore-existing", "--times", "--omit-dir-times"))
_KINDS = {b"-": FILE, b"d": FOLDER, b"l": LINK}


def node_path(written: str) -> str:
    """Starts with `/` or `~`."""
    path = "~/" if written == "~" else written
    if not path.startswith(("/", "~/")):
        path = f"{WORKDIR}/{path}"
    home = "~" if path.startswith("~") else ""
    rest = posixpath.normpath(path.removeprefix(home).lstrip("/") or ".")
    return (home or "/") if rest == "." else f"{home}/{rest}"


def shell_path(path: str, home: str = "HOME") -> str:
    """A path on a node as one shell word, in which only a leading `~` has a meaning."""
    return f'"${home}"{shlex.quote(path[1:])}' if path.startswith("~") else shlex.quote(path)


@dataclass(frozen=True)
class Copy:
    source: Path
    #: Starts with `/` or `~`.
    target: str
    is_folder: bool
    #: rsync's rules for what to leave out of a folder.
    filters: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Path, written: str, task: Task, own_files: Collection[Path], mounts: Collection[str]) -> "Copy":
        """It leaves out `own_files`, and what would land in one of the `mounts`."""
        if not source.is_dir():
            is_into_folder = written == "~" or posixpath.basename(written) in ("", ".")
            return cls(
                source.resolve(), node_path(posixpath.join(written, source.name) if is_into_folder else written), False
            )
        source, target = source.resolve(), node_path(written)
        hidden = [source / mount.removeprefix(f"{target}/") for mount in mounts if mount.startswith(f"{target}/")]
        return cls(source, target, True, filter_rules(source, task, [*own_files, *hidden]))


def preparation(copies: tuple[Copy, ...]) -> str:
    """The script that readies a node for the copies."""
    calls = [f"{'folder' if copy.is_folder else 'file'}_for_copy {shell_path(copy.target)}" for copy in copies]
    return "\n".join([shell_file("prepare.sh"), "need_rsync", *calls])


@dataclass(frozen=True)
class Transfer:
    """A copy, ready for rsync."""

    #: On the node.
    folder: str
    #: The kind of each thing that goes into it.
    kinds: dict[str, str]
    options: tuple[str, ...]
    source: str
    #: Empty for a folder.
    name: str = ""
    #: Where each of its links points.
    links: dict[str, str] = field(default_factory=dict)
    #: The private keys in the folder, which stay here.
    keys: tuple[str, ...] = ()

    @classmethod
    def of(cls, copy: Copy, client: Client) -> "Transfer":
        if not copy.is_folder:
            folder, name = posixpath.split(copy.target)
            # A container's mount of a file would go on showing the one that was replaced.
            options = ["--inplace"]
            # Only where it is needed, since the rsync of macOS lacks it.
            options += [] if re.fullmatch(r"[\w.-]+", name, re.ASCII) else ["--protect-args"]
            return cls(folder, {name: FILE}, tuple(options), str(copy.source), name)
        options, source = ["--recursive", _filter_option(copy.filters, client.config_file.parent)], f"{copy.source}/"
        kinds = _kinds(options, source)
        keys = private_keys(copy.source, (name for name in kinds if kinds[name] == FILE), client.record.private_key)
        kinds = {name: kind for name, kind in kinds.items() if name not in keys}
        # Path.readlink would drop a closing slash.
        links = {name: os.readlink(source + name) for name, kind in kinds.items() if kind == LINK}  # noqa: PTH115
        return cls(copy.target, kinds, tuple(options), source, links=links, keys=keys)

    def commands(self, client: Client, node: NodeRecord, without: Collection[str]) -> list[list[str]]:
        """`without` holds paths to leave out on this node."""
        left_out = [*self.keys, *without]
        own = [_filter_option(map(rule_against, left_out), client.config_file.parent)] if left_out else []
        # Modes are not copied: those of a local folder could lock the user out of the home folder that it lands in.
        options = ["--links", "--executability", "--compress", *own, *self.options]
        # Versions of rsync differ in how they quote a remote path, so the shell is given the folder instead.
        remote = f"--rsync-path=cd {shell_path(self.folder)} && rsync"
        shell = f"--rsh={shlex.join(client.unattended_command)}"
        return [
            ["rsync", *each, *options, shell, remote, self.source, f"{node.name}:./{self.name}"] for each in _PASSES
        ]


def _filter_option(rules: Iterable[str], scratch: Path) -> str:
    """A command line would not hold them all."""
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        file.write(os.fsencode("\n".join(rules)))
    return f"--filter=merge {file.name}"


def _kinds(options: list[str], source: str) -> dict[str, str]:
    listed = subprocess.run(["rsync", "--list-only", *options, source], stdin=subprocess.DEVNULL, capture_output=True)
    if listed.returncode:
        raise LodgerError(f"{source} cannot be copied: {summary(listed.stderr)}")

    def unescaped(name: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\#([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), name))

    return {unescaped(name): _KINDS[kind] for kind, name in _LISTED.findall(listed.stdout) if name != b"."}
