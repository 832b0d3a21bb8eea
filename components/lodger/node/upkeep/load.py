"""Tells work that no job started, such as in tmux or on a Ray worker, by the CPU and the disk that it uses."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Dict, NamedTuple, Optional, Tuple

#: For one process. A sum would take the many sleeping daemons of a large node for work.
_CORES, _BYTES_A_SECOND = 0.2, 256 << 10
_CGROUP = re.compile(r"^\d+:(?:name=systemd)?:(.*)", re.MULTILINE)
#: Those of the kernel, of systemd and of its services. A login and a container each have a scope.
_SYSTEM = re.compile(r"/|/init\.scope|/(?!user\.slice/).*\.service(/.*)?")
_PEOPLE_START_AT = 1000


class _Use(NamedTuple):
    cpu_seconds: float = 0
    disk_bytes: int = 0


class Load:
    def __init__(self, processes: Path = Path("/proc")) -> None:
        self._processes = processes
        self._before: Dict[Tuple[str, str], _Use] = {}
        self._looked_at: Optional[float] = None

    def has_work(self) -> bool:
        """Since the last call. The first cannot tell, and so says yes."""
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
        """By each process's id and start. Each includes its children that have ended, as a build's do."""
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
