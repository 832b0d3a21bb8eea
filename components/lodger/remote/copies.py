"""Copies of local files on the nodes: where they go, and the commands that make them."""

import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from lodger.remote.client import Client
from lodger.remote.ignoring import filter_rules
from lodger.remote.record import NodeRecord
from lodger.remote.session import shell_file
from lodger.spec.task import Task

#: SkyPilot's name for it, which many tasks spell out.
WORKDIR = "~/sky_workdir"


@dataclass(frozen=True)
class Copy:
    source: Path
    #: Starts with `/` or `~`.
    target: str
    is_folder: bool
    #: rsync's rules for what to leave out of a folder.
    filters: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Path, written_target: str, task: Task) -> "Copy":
        is_folder = source.is_dir()
        target = "~/" if written_target == "~" else written_target
        if not target.startswith(("/", "~/")):
            target = f"{WORKDIR}/{target}"
        if not is_folder and posixpath.basename(target) in ("", "."):
            target = posixpath.join(target, source.name)
        home = "~" if target.startswith("~") else ""
        rest = posixpath.normpath(target.removeprefix(home).lstrip("/") or ".")
        filters = filter_rules(source, task) if is_folder else ()
        return cls(source.resolve(), (home or "/") if rest == "." else f"{home}/{rest}", is_folder, filters)


def shell_path(path: str, home: str = "HOME") -> str:
    """A path on a node as one shell word, in which only a leading `~` has a meaning."""
    return f'"${home}"{shlex.quote(path[1:])}' if path.startswith("~") else shlex.quote(path)


def preparation(copies: tuple[Copy, ...]) -> str:
    """The script that readies a node for the copies."""
    calls = [f"{'folder' if copy.is_folder else 'file'}_for_copy {shell_path(copy.target)}" for copy in copies]
    return "\n".join([shell_file("prepare.sh"), "need_rsync", *calls])


def rsync_command(client: Client, node: NodeRecord, copy: Copy) -> list[str]:
    # Modes are not copied: those of a local folder could lock the user out of the home folder that it lands in.
    options = ["--links", "--times", "--omit-dir-times", "--executability", "--compress"]
    if copy.is_folder:
        folder, name, source = copy.target, "", f"{copy.source}/"
        options += ["--recursive", *(f"--filter={rule}" for rule in copy.filters)]
    else:
        (folder, name), source = posixpath.split(copy.target), str(copy.source)
        # A container's mount of a file would go on showing the one that was replaced.
        options += ["--inplace"]
        # Only where it is needed, since the rsync of macOS lacks it.
        options += [] if re.fullmatch(r"[\w.-]+", name, re.ASCII) else ["--protect-args"]
    # Versions of rsync differ in how they quote a remote path, so the shell is given the folder instead.
    remote = [f"--rsh={shlex.join(client.unattended_command)}", f"--rsync-path=cd {shell_path(folder)} && rsync"]
    return ["rsync", *options, *remote, source, f"{node.name}:./{name}"]
