"""Keeps the folder under a mount read-only. Otherwise a write would stay on the node once the mount is gone."""

import os
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

#: In a mount's own folder, the mode that its mount point had.
_MODE = "mode"


def is_locked(folder: Path) -> bool:
    return (folder / _MODE).exists()


def lock(folder: Path, descriptor: int) -> None:
    """fusermount needs to write to the mount point, and afterwards only an earlier descriptor reaches it."""
    mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
    (folder / _MODE).write_text(f"{mode:o}")
    _set_mode(f"/proc/{os.getpid()}/fd/{descriptor}", mode & ~0o222)


def unlock(folder: Path, target: str) -> None:
    with suppress(FileNotFoundError):
        # A power cut may have left the file empty.
        mode = int((folder / _MODE).read_text() or "755", 8)
        (folder / _MODE).unlink()
        _set_mode(target, mode)


def _set_mode(path: str, mode: int) -> None:
    try:
        Path(path).chmod(mode)
    except PermissionError:
        with suppress(OSError):
            quiet = subprocess.DEVNULL
            subprocess.call(["sudo", "-n", "chmod", f"{mode:o}", path], stdin=quiet, stdout=quiet, stderr=quiet)
