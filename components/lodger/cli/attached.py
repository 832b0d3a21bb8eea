"""Stays with a job and shows its output. Only a SIGINT without a terminal cancels it. Anything else detaches."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import click

from lodger.cli.job_output import Terminal, ending, how_to_follow, require_success
from lodger.cli.options import say
from lodger.node.jobs import RUNNING, SUCCEEDED
from lodger.remote.fleet import Fleet
from lodger.remote.following import Follower
from lodger.remote.jobs import Job, cancel_job
from lodger.remote.steps import MOUNTS
from lodger.system.programs import on_signal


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
