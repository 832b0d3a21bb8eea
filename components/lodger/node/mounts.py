"""Mounts a bucket. The mount outlives its job, and ends with a reboot or when another takes its place."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Optional

from lodger.node import keeper, log, rclone
from lodger.node.background import claim, detach, home, is_alive
from lodger.node.commands import Commands, StepError

_FACTS = "mount.json"
_SECONDS_TO_MOUNT = 120
_OPTIONS = (
    # A file is written to the disk first, so that appending and seeking work, and uploaded once it is closed.
    "--vfs-cache-mode=writes", "--vfs-cache-max-age=10m", "--vfs-cache-min-free-space=10G", "--transfers=8",
    # How long another node's writes can go unseen.
    "--dir-cache-time=10s",
    # Otherwise each file in a listing of S3 costs a request.
    "--use-server-modtime",
)  # fmt: skip


class Mount:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.facts: Dict[str, Any] = json.loads((folder / _FACTS).read_text())
        self.target: str = self.facts["target"]
        self._log_read = log.size(folder)

    def control(self, *arguments: str) -> Any:
        return keeper.control(self.folder, *arguments)

    def last_words(self) -> bytes:
        """The end of what rclone has logged since the last call."""
        start, self._log_read = self._log_read, log.size(self.folder)
        lines = log.read(self.folder, max(start, self._log_read - 65536))[1].splitlines(keepends=True)
        return b"".join(line[2:] for line in lines[-10:])

    def can_list(self) -> bool:
        self.control("vfs/forget")
        with suppress(OSError):
            next(Path(self.target).iterdir(), None)
            return True
        return False

    def unmount(self) -> bool:
        """Fails while a process uses it. What is not uploaded yet stays in the cache for the next mount."""
        if _is_mounted(self.target) and _fusermount("-u", self.target):
            return False
        # A container's view of the mount would keep rclone running.
        self.control("core/quit")
        deadline = time.monotonic() + _SECONDS_TO_MOUNT
        while is_alive(self.folder) and time.monotonic() < deadline:
            time.sleep(0.05)
        return not is_alive(self.folder)


def live_mounts() -> List[Mount]:
    return [Mount(file.parent) for file in home().glob(f"mounts/*/{_FACTS}") if is_alive(file.parent)]


def target_of(settings: Dict[str, Any]) -> str:
    return str(Path(settings["target"]).expanduser())


def copy(settings: Dict[str, Any], commands: Commands) -> None:
    bucket, target = rclone.Bucket(settings, commands), target_of(settings)
    is_file = bucket.is_file()
    if is_file and os.path.isdir(target):  # noqa: PTH112
        target = f"{target}/{bucket.path.rpartition('/')[2]}"
    holder = mount_holding(target)
    if holder:
        raise StepError(f"a bucket is mounted at {holder}. Choose another path, or run there: fusermount -u {holder}")
    commands.prepare(f"{'file' if is_file else 'folder'}_for_copy {shlex.quote(target)}")
    bucket.copy_to(target)


def folder_of(settings: Dict[str, Any]) -> Path:
    """The same bucket gets the same cache, so that uploads that an expired SAS held up go on with the next one."""
    return home() / "mounts" / _digest(target_of(settings), settings["url"])[:16]


def mount_holding(path: str) -> Optional[str]:
    """Where a bucket is mounted at `path` or above it."""
    real = os.path.realpath(Path(path).expanduser()) + "/"
    return next((each.target for each in live_mounts() if real.startswith(os.path.realpath(each.target) + "/")), None)


def is_current(mount: Mount, settings: Dict[str, Any]) -> bool:
    return bool(mount.facts["fingerprint"] == _fingerprint(settings))


def mount(settings: Dict[str, Any], commands: Commands) -> Mount:
    bucket, target = rclone.Bucket(settings, commands), target_of(settings)
    if _is_mounted(target) and not os.path.exists(target):  # noqa: PTH110
        # Its rclone has died.
        _fusermount("-uz", target)
    commands.prepare(
        f"need_fuse {'shared' if settings['for_container'] else ''}; folder_to_mount {shlex.quote(target)}"
    )
    folder = folder_of(settings)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / keeper.MOVES).mkdir(exist_ok=True)
    for stale in [*log.parts(folder), *folder.glob(keeper.SOCKET), *folder.glob(f"{keeper.MOVES}/*")]:
        stale.unlink()
    facts = {key: settings[key] for key in ("url", "writes", "expires")}
    facts.update(target=target, fingerprint=_fingerprint(settings))
    (folder / _FACTS).write_text(json.dumps(facts))
    options = [*_OPTIONS, *keeper.OPTIONS, f"--cache-dir={folder}/cache"]
    options += [] if settings["writes"] else ["--read-only"]
    options += ["--allow-other"] if _may_share() else []
    remote = f"mounted:{bucket.path}"
    command = bucket.command("mount", *options, remote, target)
    made, pipe, config = Mount(folder), claim(folder), bucket.config.fileno()
    detach(lambda: keeper.keep(folder, command, config, remote, commands.masker), keep=[pipe, config])
    os.close(pipe)
    deadline = time.monotonic() + _SECONDS_TO_MOUNT
    while not _is_mounted(target):
        if not is_alive(folder) or time.monotonic() > deadline:
            commands.log.write(made.last_words())
            raise StepError(f"rclone could not mount {bucket.url}; the log has the cause")
        time.sleep(0.05)
    return made


def _fingerprint(settings: Dict[str, Any]) -> str:
    return _digest(settings["url"], settings["writes"], settings["rclone"])


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _is_mounted(target: str) -> bool:
    """Asks the kernel, since a look at the folder fails or hangs with a mount that is broken."""
    path = os.fsencode(os.path.realpath(target))
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found.group()), path)
    return b" " + escaped + b" fuse.rclone " in Path("/proc/self/mounts").read_bytes()


def _fusermount(*arguments: str) -> int:
    return subprocess.call([shutil.which("fusermount3") or "fusermount", *arguments])


def _may_share() -> bool:
    """Whether other users, such as root under sudo or in a container, can be let in."""
    with suppress(OSError):
        if b"user_allow_other" in Path("/etc/fuse.conf").read_bytes().splitlines():
            return True
    return os.geteuid() == 0
