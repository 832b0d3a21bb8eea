"""What a node is busy with."""

import os
import pwd
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import List, Optional

from lodger.node.background import is_alive
from lodger.node.cache import pending_in
from lodger.node.upkeep.system import UnmetError, run
from lodger.node.wind_up import folders_in

#: The process of a user who has signed in. Those of a scanner, which never does, end in brackets.
_LOGIN = re.compile(rb"sshd(-session)?: [^\s\[]+\s*$")
_SECONDS_TO_BOOT = 3600


def busy_with() -> Optional[str]:
    for what, is_busy in (
        ("a job", _has_job),
        ("a login", _has_login),
        ("an upload", _has_upload),
        ("a GPU process", _has_gpu_process),
        ("its boot", _is_booting),
    ):
        if is_busy():
            return what
    return None


def last_job_start() -> float:
    """A job may begin and end between two looks."""
    return max((folder.stat().st_mtime for home in homes() for folder in home.glob("jobs")), default=0)


def homes() -> List[Path]:
    """Each user's folder of jobs and mounts."""
    # OS Login's users are not listed.
    users = {Path(each.pw_dir) for each in pwd.getpwall()} | set(Path("/home").glob("*"))
    return [user / ".lodger" for user in users if os.path.isdir(user / ".lodger")]  # noqa: PTH112


def _has_job() -> bool:
    return any(map(is_alive, folders_in(homes(), "jobs")))


def _has_upload() -> bool:
    return any(is_alive(folder) and pending_in(folder) for folder in folders_in(homes(), "mounts"))


def _has_login() -> bool:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if _LOGIN.match((process / "cmdline").read_bytes().replace(b"\0", b" ")):
                return True
    return False


def _has_gpu_process() -> bool:
    with suppress(UnmetError):
        listed = run("nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader", seconds=60)
        return bool(re.search(r"^\d", listed, re.MULTILINE))
    return any(Path("/sys/class/kfd/kfd/proc").glob("*"))


def _is_booting() -> bool:
    """A driver takes minutes to install. A cloud-init that hangs must not keep the node up for good."""
    has_begun, has_ended = (Path("/run/cloud-init", name).exists() for name in ("status.json", "result.json"))
    return has_begun and not has_ended and time.monotonic() < _SECONDS_TO_BOOT
