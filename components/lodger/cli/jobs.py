"""`lodger jobs`, `logs` and `cancel`, and how every command shows a job's output and its end."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import click

from lodger.cli.deployed import counted, jobs_of, stack_options
from lodger.cli.options import print_table, say, say_notes, warn
from lodger.errors import LodgerError
from lodger.jobs.fleet import Fleet
from lodger.jobs.records import Follower, Job, cancel_job, find_job
from lodger.jobs.steps import MOUNTS
from lodger.model.record import NodeRecord
from lodger.node import wind_up
from lodger.node.jobs import CANCELLED, FAILED, RUNNING, SUCCEEDED
from lodger.system.programs import on_signal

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


class _Signals:
    def __init__(self, fleet: Fleet) -> None:
        self.received: list[int] = []
        #: Whether every node was told to cancel.
        self.has_cancelled = False
        #: Ctrl-C is how a person stops watching, whereas a CI system sends SIGINT to end the work.
        self.sigint_cancels = not _has_terminal()
        self._fleet, self._is_cancelling = fleet, False
        self._job: Job | None = None

    def handle(self, number: int, _frame: object) -> None:
        self.received.append(number)
        self._act()

    def watch(self, job: Job) -> None:
        """Until now, signals were only noted, so that the job starts on all nodes or on none."""
        self._job = job
        if self.received:
            self._act()

    def _act(self) -> None:
        """SIGTERM only detaches, since a laptop sends it when it shuts down."""
        job = self._job
        if job and self.sigint_cancels and signal.SIGINT in self.received and not self._is_cancelling:
            self._is_cancelling = True
            # The same signal may have ended a program that reads this output.
            with suppress(OSError):
                os.write(2, b"Cancelling the job. A second signal leaves without waiting for its end.\n")
            # A further signal is handled inside this call, and does not cut it short.
            self.has_cancelled = cancel_job(self._fleet.client, job)
        if job and not (self._is_cancelling and self.received == [signal.SIGINT]):
            self._fleet.stop()


def _has_terminal() -> bool:
    with suppress(OSError):
        # Ctrl-C also reaches a command whose streams are all redirected.
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
        return True
    return any(map(os.isatty, range(3)))


def start_and_follow(fleet: Fleet, start: Callable[[], Job], stack: str, *, detach: bool) -> None:
    _follow(fleet, start, "has started", stack, detach=detach)


def attach(fleet: Fleet, job: Job, stack: str, *, detach: bool = False) -> None:
    """Goes on as if this command had started the job. Its output is shown from the start."""
    _follow(fleet, lambda: job, "is already running", stack, detach=detach)


def _follow(fleet: Fleet, get_job: Callable[[], Job], news: str, stack: str, *, detach: bool) -> None:
    signals = _Signals(fleet)
    with on_signal(signal.SIGINT, signals.handle), on_signal(signal.SIGTERM, signals.handle):
        job = get_job()
        signals.watch(job)
        if not detach:
            keys = "SIGINT cancels it" if signals.sigint_cancels else "Ctrl-C leaves it running"
            say(f"Job {job.id} {news}. {keys}. Stop it with: lodger cancel {stack} {job.id}")
        # A mount that fails must not go unseen.
        if not detach or MOUNTS in job.stages:
            follower = Follower(fleet, job, Terminal(job, to_stderr=detach))
            with suppress(BrokenPipeError):
                job = follower.to_the_end(last_stage=MOUNTS if detach else None)
    if signals.received:
        is_ending = signals.has_cancelled and (job.state == RUNNING or not job.is_known)
        say(f"Job {job.id} is being cancelled. See: lodger jobs {stack}" if is_ending else ending(job, stack))
        sys.exit(128 + signals.received[0])
    if detach and job.is_known and job.state in (RUNNING, SUCCEEDED):
        click.echo(job.id)
        say(f"Job {job.id} {news}.\n{how_to_follow(job, stack)}")
    else:
        require_success(job, stack)


@click.command()
@stack_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
def jobs(stack: str, cluster: str | None, as_json: bool) -> None:
    """The list starts with the oldest job, and includes jobs that other people started."""
    with jobs_of(stack, cluster) as (_, found):
        if as_json:
            click.echo(json.dumps([job.as_json() for job in found], indent=2))
        elif found:
            print_table(["ID", "STATE", "EXIT CODE", "STARTED", "NODES", "TASK ID"], map(_row, found))
        else:
            say(f"The nodes hold no job. Start one with: lodger run {stack}")


def _row(job: Job) -> list[object]:
    exit_code = "-" if job.exit_code is None else job.exit_code
    return [job.id, job.state, exit_code, job.as_json()["started"], job.node_count, job.task_id or "-"]


@click.command()
@stack_options
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--follow", "-f", is_flag=True, help="Follow until the job ends. Exit with 1 unless it succeeded.")
def logs(stack: str, cluster: str | None, job_id: str | None, follow: bool) -> None:
    """The default is the latest job. Ctrl-C leaves the job running."""
    with jobs_of(stack, cluster) as (fleet, jobs):
        job = find_job(jobs, job_id, stack)
        follower = Follower(fleet, job, Terminal(job))
        try:
            job = follower.to_the_end() if follow else follower.so_far()
        except KeyboardInterrupt:
            say(f"Detached from job {job.id}.\n{how_to_follow(job, stack)}")
            sys.exit(128 + signal.SIGINT)
    if follow or not job.is_known:
        require_success(job, stack)
    else:
        say(ending(job, stack))


@click.command()
@stack_options
@click.argument("job_id", metavar="[ID]", required=False)
def cancel(stack: str, cluster: str | None, job_id: str | None) -> None:
    """The default is the latest job. Waits until the job has ended and its uploads have finished."""
    with jobs_of(stack, cluster) as (fleet, jobs):
        job = find_job(jobs, job_id, stack)
        others = [each.id for each in jobs if each.state == RUNNING and each is not job]
        if job.state != RUNNING:
            say(f"Job {job.id} is not running: its state is {job.state}.")
        else:
            say(f"Cancelling job {job.id}.")
            job = Follower(fleet, job, Terminal(job)).cancel_and_wait()
            # The last checkpoint may not have arrived.
            if job.state == FAILED:
                raise LodgerError(ending(job, stack))
            say(ending(job, stack))
    say_notes(f"job {other} is still running. To stop it: lodger cancel {stack} {other}" for other in others)
    if not job.is_known or (not job.linked and len(job.results) < job.node_count):
        raise LodgerError(f"Not every node of job {job.id} answered, so it may still run there. Try again.")
