"""Runs processes on a node, also ones that outlive the login, and tells a later login whether they still run."""

import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Collection, Iterator, List, Union

_PIPE = "alive"


def home() -> Path:
    return Path.home() / ".lodger"


def claim(folder: Path) -> int:
    """Opens the folder's named pipe. It has a reader for just as long as the process lives, also across a reboot."""
    with suppress(FileExistsError):
        os.mkfifo(folder / _PIPE, 0o600)
    return os.open(folder / _PIPE, os.O_RDWR)


def is_alive(folder: Path, message: bytes = b"") -> bool:
    """Tells whether the process that claimed the folder still runs. If so, it is handed `message`."""
    try:
        pipe = os.open(folder / _PIPE, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with suppress(OSError):
        os.write(pipe, message)
    os.close(pipe)
    return True


def detach(work: Callable[[], None], keep: Collection[int]) -> None:
    """Does `work` in a process and session of its own, which holds no open file but those in `keep`."""
    if os.fork():
        return
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        # They are not closed, since the objects that own them would later close whatever took their numbers.
        for descriptor in {int(each.name) for each in Path("/proc/self/fd").iterdir()} - {nothing, *keep}:
            os.dup2(nothing, descriptor)
        work()
    finally:
        os._exit(0)


def in_background(work: Callable[..., Any], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


@contextmanager
def open_folder(folder: Union[str, Path]) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def succeeds(command: List[str]) -> bool:
    nothing = subprocess.DEVNULL
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.call(command, stdin=nothing, stdout=nothing, stderr=nothing, timeout=30) == 0
    return False
