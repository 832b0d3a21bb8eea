"""How the commands show a job: its output, its stages and its end."""

import threading
from collections.abc import Sequence

import click

from lodger.cli.deployed import counted
from lodger.cli.options import say, warn
from lodger.errors import LodgerError
from lodger.node import wind_up
from lodger.node.jobs import CANCELLED, FAILED, RUNNING, SUCCEEDED
from lodger.plan.record import NodeRecord
from lodger.remote.jobs import Job

_COLORS = ("cyan", "green", "magenta", "yellow", "blue")
_NOT_FOUND = 127
_CAUSES = {
    wind_up.STOP: "lodger stop stopped its node",
    wind_up.DELETION: "its node was deleted or replaced",
    wind_up.AUTO_STOP: "auto_stop stopped its node",
    wind_up.EVICTION: "the cloud evicted its node",
    wind_up.SHUTDOWN: "its node shut down",
    wind_up.SIGN_IN_EXPIRY: "its SAS was about to expire, and no lodger command had renewed it",
}


class JobError(LodgerError):
    """The job did not succeed, or went out of sight."""

    def __init__(self, job: Job, stack: str) -> None:
        super().__init__(ending(job, stack))
        self.job = job


class Terminal:
    """Output goes to stdout, each line prefixed with its node."""

    def __init__(self, job: Job, *, to_stderr: bool = False) -> None:
        width = max(len(node.key) for node in job.results)
        self._prefixes = {
            node: click.style(f"{node.key:<{width}} |", fg=_COLORS[rank % len(_COLORS)])
            for rank, node in enumerate(job.results)
        }
        self._job, self._to_stderr, self._stages_to_come = job, to_stderr, dict(job.stages)
        self._lock = threading.Lock()

    def output(self, node: NodeRecord, lines: Sequence[str]) -> None:
        if lines:
            prefix = self._prefixes[node]
            with self._lock:
                click.echo("\n".join(f"{prefix} {line}" for line in lines), err=self._to_stderr)

    def stage(self, name: str) -> None:
        with self._lock:
            if count := self._stages_to_come.pop(name, None):
                say(f"==> {name} ({count} of {self._job.node_count} nodes)")

    def warning(self, node: NodeRecord, text: str) -> None:
        with self._lock:
            warn(f"{node.key}: {text}")


def how_to_follow(job: Job, stack: str) -> str:
    return f"Follow it with: lodger logs {stack} {job.id} -f\nStop it with: lodger cancel {stack} {job.id}"


def ending(job: Job, stack: str) -> str:
    if not job.is_known:
        return f"Detached from job {job.id}, which goes on if its nodes are up.\n{how_to_follow(job, stack)}"
    if job.state == RUNNING:
        return f"Job {job.id} is running.\n{how_to_follow(job, stack)}"
    if job.state == SUCCEEDED:
        return f"Done on {counted(job.node_count)}."
    cause = _CAUSES.get(job.ended_by)
    if job.state == CANCELLED:
        return f"Job {job.id} was cancelled{f', because {cause}' if cause else ''}."
    lines = ["The task failed:" if job.state == FAILED else f"Job {job.id} was lost:"]
    lines += [f"  - {reason}" for reason in (cause, *job.reasons) if reason]
    if job.exit_code == _NOT_FOUND:
        lines.append("A command was not found. If it is python, pip, uv or conda, list it under task.tools.")
    return "\n".join(lines)


def require_success(job: Job, stack: str) -> None:
    if job.state != SUCCEEDED:
        raise JobError(job, stack)
    say(ending(job, stack))
