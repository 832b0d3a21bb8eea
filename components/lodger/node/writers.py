"""What /proc tells of a process that writes to a mount. FUSE reports every close() alike, also that of a copy."""

import os
import queue
import signal
import stat
from contextlib import suppress
from pathlib import Path
from typing import Dict

from lodger.node.background import in_background

STILL_OPEN, CLOSED, KILLED = "still open", "closed", "killed"
_PF_SIGNALED = 0x400
_SECONDS_TO_LOOK = 5


def process_of(thread: int) -> int:
    return int(_status(thread).get("Tgid", thread))


def is_being_killed(thread: int) -> bool:
    return bool(int(_status(thread).get("SigPnd", "0"), 16) & 1 << signal.SIGKILL - 1)


def meaning_of_close(file: Path, opener: int, thread: int) -> str:
    """`thread` closes a descriptor of the file, which the process `opener` opened."""
    found: queue.Queue[str] = queue.Queue()
    in_background(lambda: found.put(_look(file, opener, thread)))
    try:
        return found.get(timeout=_SECONDS_TO_LOOK)
    except queue.Empty:
        # A process that closes the file by exec keeps parts of /proc locked until it has its answer.
        return CLOSED


def _look(file: Path, opener: int, thread: int) -> str:
    closer = process_of(thread)
    # Another user's descriptors, such as root's in a container, cannot be seen. Only the opener's close counts then.
    if _holds(opener, file, if_hidden=opener != closer and _is_running(opener)):
        return STILL_OPEN
    if closer != opener and _holds(closer, file, if_hidden=False):
        return STILL_OPEN
    return KILLED if _was_killed(thread) else CLOSED


def _holds(process: int, file: Path, *, if_hidden: bool) -> bool:
    try:
        for descriptor in Path(f"/proc/{process}/fd").iterdir():
            with suppress(FileNotFoundError):
                # A container may know the file by another path, and the source of a copy often has the same name.
                is_namesake = os.readlink(os.fsencode(descriptor)).endswith(os.fsencode(f"/{file.name}"))
                if is_namesake and descriptor.lstat().st_mode & stat.S_IWUSR and descriptor.samefile(file):
                    return True
    except PermissionError:
        return if_hidden
    except OSError:
        pass
    return False


def _is_running(process: int) -> bool:
    """One that is ending has given up its memory."""
    return "VmSize" in _status(process)


def _was_killed(thread: int) -> bool:
    with suppress(OSError, KeyError):
        fields = Path(f"/proc/{thread}/stat").read_bytes().rpartition(b")")[2].split()
        flags, exit_status = int(fields[6]), int(fields[49])
        # The flag is also set in the other threads of a process that exits. Only its own user sees the status.
        is_hidden = int(_status(thread)["Uid"].split()[0]) != os.getuid()
        return bool(flags & _PF_SIGNALED) and (is_hidden or os.WIFSIGNALED(exit_status))
    return False


def _status(thread: int) -> Dict[str, str]:
    with suppress(OSError):
        lines = Path(f"/proc/{thread}/status").read_bytes().decode("ascii", "replace").splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {}
