"""Tells what a node is busy with: jobs, logins, uploads, GPUs, and the load of other programs."""

import os
import pwd
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Tuple

from lodger.node.background import is_alive
from lodger.node.delivery import pending_in
from lodger.node.upkeep.system import UnmetError, run
from lodger.node.wind_up import folders_in

#: These limits are for one process. A sum would take the many sleeping daemons of a large node for work.
_CORES, _BYTES_A_SECOND = 0.2, 256 << 10
_CGROUP = re.compile(r"^\d+:(?:name=systemd)?:(.*)", re.MULTILINE)
#: This matches the cgroups of the kernel, systemd and its services. A login and a container each have a scope.
_SYSTEM = re.compile(r"/|/init\.scope|/(?!user\.slice/).*\.service(/.*)?")
_PEOPLE_START_AT = 1000
#: This matches the process of a user who has signed in. Those of a scanner, which never does, end in brackets.
_LOGIN = re.compile(rb"sshd(-session)?: [^\s\[]+\s*$")
_SECONDS_TO_BOOT = 3600


class _Use(NamedTuple):
    cpu_seconds: float = 0
    disk_bytes: int = 0


class Load:
    def __init__(self, processes: Path = Path("/proc")) -> None:
        self._processes = processes
        self._before: Dict[Tuple[str, str], _Use] = {}
        self._looked_at: Optional[float] = None

    def has_work(self) -> bool:
        """Tells whether any program has worked since the last call. The first call cannot tell, and so says yes."""
        before, since = self._before, self._looked_at
        self._before, self._looked_at = self._uses(), time.monotonic()
        if since is None:
            return True
        seconds = self._looked_at - since
        return any(
            use.cpu_seconds - before.get(key, _Use()).cpu_seconds > _CORES * seconds
            or use.disk_bytes - before.get(key, _Use()).disk_bytes > _BYTES_A_SECOND * seconds
            for key, use in self._before.items()
        )

    def _uses(self) -> Dict[Tuple[str, str], _Use]:
        """Returns each process's use, by its id and start. That includes children that have ended, as a build's do."""
        found = {}
        for process in self._processes.glob("[0-9]*"):
            with suppress(OSError):
                if not _is_the_systems(process):
                    fields = (process / "stat").read_bytes().rpartition(b")")[2].decode().split()
                    seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
                    found[process.name, fields[19]] = _Use(seconds, _disk_bytes(process))
        return found


def _is_the_systems(process: Path) -> bool:
    """The cloud's agents and the package updates come and go for ever, and must not keep the node billing."""
    cgroups = _CGROUP.findall((process / "cgroup").read_text())
    return process.stat().st_uid < _PEOPLE_START_AT and all(map(_SYSTEM.fullmatch, cgroups))


def _disk_bytes(process: Path) -> int:
    with suppress(OSError):
        return sum(map(int, re.findall(r"^(?:read|write)_bytes: (\d+)", (process / "io").read_text(), re.MULTILINE)))
    return 0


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
    """Returns each user's folder of jobs and mounts."""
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
