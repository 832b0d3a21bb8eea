"""Ends a node's jobs and finishes its uploads, before the node itself ends.

The agent does this at the client's request, and the node script for an automatic stop, an eviction or a shutdown.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Collection, Dict, Iterable, List, NamedTuple, Optional

from lodger.node.background import is_alive
from lodger.node.delivery import Delivery

#: These say why a job is wound up. Nodes store the words, so none may change.
CAUSES = ("auto_stop", "stop", "deletion", "eviction", "shutdown", "sign_in_expiry")
AUTO_STOP, STOP, DELETION, EVICTION, SHUTDOWN, SIGN_IN_EXPIRY = CAUSES
#: The node script gives the jobs and uploads this long, unless the cloud ends the node sooner.
SECONDS_TO_WIND_UP = 600
#: An empty file in a job's folder has this name and the cause. A supervisor of an earlier release records no cause.
_ENDED_BY = "ended-by."
_NAMES_TOLD = 3


class Progress(NamedTuple):
    #: These are the ids of the jobs that still run.
    jobs: List[str]
    #: Each mount with files to upload has their `count`, the first `names`, the `obstacle` and `is_mounted`.
    uploads: List[Dict[str, Any]]

    @property
    def is_over(self) -> bool:
        """Tells whether more waiting would achieve nothing."""
        return not self.jobs and all(each["obstacle"] for each in self.uploads)


class WindUp:
    def __init__(self) -> None:
        self._deliveries: Dict[Path, Delivery] = {}

    def step(self, homes: Iterable[Path], cause: str, job_ids: Optional[Collection[str]] = None) -> Progress:
        """Cancels these jobs, or all, and hurries the uploads. The caller repeats it for as long as there is time."""
        homes = list(homes)
        jobs = [folder for folder in folders_in(homes, "jobs") if is_alive(folder)]
        for folder in jobs:
            if job_ids is None or folder.name in job_ids:
                cancel(folder, cause)
        # After the look at the jobs, so that a job that has ended has no file to come.
        uploads = [self._push(folder) for folder in folders_in(homes, "mounts")]
        return Progress([folder.name for folder in jobs], [each for each in uploads if each["count"]])

    def _push(self, folder: Path) -> Dict[str, Any]:
        files, obstacle = self._deliveries.setdefault(folder, Delivery(folder)).push()
        return {"count": len(files), "names": files[:_NAMES_TOLD], "obstacle": obstacle, "is_mounted": is_alive(folder)}


def cancel(job: Path, cause: str) -> None:
    """The first cause stays: the shutdown that follows an eviction notice does not hide it."""
    with suppress(OSError):
        if not cause_of(job):
            # An empty file fits on a full disk, and O_EXCL keeps a link from leading root anywhere.
            os.close(os.open(job / f"{_ENDED_BY}{cause}", os.O_CREAT | os.O_EXCL, 0o644))
    is_alive(job, f" {cause} ".encode())


def cause_of(job: Path) -> str:
    """Returns no text for a job that was never wound up."""
    return next((cause for cause in CAUSES if (job / f"{_ENDED_BY}{cause}").exists()), "")


def cause_in(message: bytes) -> str:
    """Reads what was written to a job's pipe. A plain cancellation has no cause."""
    return next((cause for cause in CAUSES if cause.encode() in message.split()), "")


def folders_in(homes: Iterable[Path], kind: str) -> List[Path]:
    found: List[Path] = []
    for home in homes:
        with suppress(OSError):
            found += (home / kind).iterdir()
    return sorted(found)
