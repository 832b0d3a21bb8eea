"""A node's record of its jobs: a folder for each, with its facts, its log and its result."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from lodger.node import log
from lodger.node.background import home, is_alive
from lodger.node.wind_up import cause_of

RUNNING, SUCCEEDED, FAILED, CANCELLED, LOST = "running", "succeeded", "failed", "cancelled", "lost"
#: Of the jobs that have ended, the newest stay within both limits.
JOBS_KEPT, LOG_BYTES_KEPT = 200, 256 << 20
_FACTS, _RESULT = "job.json", "result.json"
_LONGEST_REASON = 2000
#: Taken at the start, so that a job that fills the disk can still say how it ended.
_RESULT_BYTES = 16384


class Result(NamedTuple):
    state: str
    exit_code: Optional[int] = None
    reason: str = ""
    #: One of `wind_up.CAUSES`, if the job was wound up on any of its nodes.
    ended_by: str = ""


def folder_of(job_id: str) -> Path:
    return home() / "jobs" / job_id


def make_folder(job_id: str) -> Path:
    _remove_old()
    folder = folder_of(job_id)
    folder.mkdir(mode=0o700, parents=True)
    (folder / _RESULT).write_text(" " * _RESULT_BYTES)
    return folder


def publish(folder: Path, facts: Dict[str, Any]) -> None:
    """From here on, others see the job."""
    (folder / "new").write_text(json.dumps(facts))
    (folder / "new").rename(folder / _FACTS)


def write_result(folder: Path, result: Result) -> None:
    with (folder / _RESULT).open("r+") as file:
        json.dump(result._replace(reason=result.reason[:_LONGEST_REASON])._asdict(), file)


def result_of(folder: Path) -> Result:
    if is_alive(folder):
        return Result(RUNNING)
    try:
        result = Result(**json.loads((folder / _RESULT).read_text()))
    except (OSError, ValueError):
        result = Result(LOST, reason="the node restarted, or the job's supervisor was killed")
    return result if result.state == SUCCEEDED else result._replace(ended_by=result.ended_by or cause_of(folder))


def describe_all() -> List[Dict[str, Any]]:
    """The facts and result of each job, oldest first."""
    found = []
    for file in home().glob(f"jobs/*/{_FACTS}"):
        with suppress(OSError, ValueError):
            found.append({**json.loads(file.read_text()), **result_of(file.parent)._asdict()})
    return sorted(found, key=lambda job: job["started"])


def running() -> List[Dict[str, Any]]:
    return [job for job in describe_all() if job["state"] == RUNNING]


def _remove_old() -> None:
    size = 0
    for count, job in enumerate(job for job in reversed(describe_all()) if job["state"] != RUNNING):
        folder = folder_of(job["id"])
        with suppress(OSError):
            size += sum(part.stat().st_size for part in log.parts(folder))
        if count >= JOBS_KEPT or size > LOG_BYTES_KEPT:
            shutil.rmtree(folder, ignore_errors=True)
