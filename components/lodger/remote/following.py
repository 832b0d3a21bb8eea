"""Reads a job's logs from its nodes: to the end, or as far as they go now."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from lodger.node.jobs import RUNNING, SUCCEEDED, Result
from lodger.node.log import OUTPUT, STAGE
from lodger.plan.record import NodeRecord
from lodger.remote.connection import NodeError
from lodger.remote.fleet import Fleet
from lodger.remote.jobs import Job, cancel_job

#: How long a node holds a request for news.
_SECONDS_TO_HOLD = 1


class Display(Protocol):
    def output(self, node: NodeRecord, lines: Sequence[str]) -> None: ...
    def stage(self, name: str) -> None: ...
    def warning(self, node: NodeRecord, text: str) -> None: ...


@dataclass(frozen=True)
class Follower:
    fleet: Fleet
    job: Job
    display: Display

    def so_far(self) -> Job:
        """One node after the other."""
        return self._with([self._read(node, follows=False) for node in self.job.results])

    def to_the_end(self, *, last_stage: str | None = None) -> Job:
        """With `last_stage`, it returns once the job is past that stage."""
        first_failure = threading.Lock()

        def follow(node: NodeRecord) -> Result | None:
            result = self._read(node, last_stage=last_stage)
            has_failed = result is not None and result.state not in (RUNNING, SUCCEEDED)
            # Nodes that are not linked cannot stop each other.
            if has_failed and not self.job.linked and first_failure.acquire(blocking=False):
                cancel_job(self.fleet.client, self.job)
            return result

        return self._with(self.fleet.each(list(self.job.results), follow))

    def cancel_and_wait(self) -> Job:
        """Shows what the job says on its way out."""
        return self._with(self.fleet.each(list(self.job.results), partial(self._read, cancels=True)))

    def _with(self, results: Sequence[Result | None]) -> Job:
        heard = {node: result for node, result in zip(self.job.results, results, strict=True) if result}
        return replace(self.job, results=heard)

    def _read(
        self, node: NodeRecord, *, follows: bool = True, cancels: bool = False, last_stage: str | None = None
    ) -> Result | None:
        """None if the connection was lost."""
        stage, seconds = last_stage, _SECONDS_TO_HOLD if follows else 0
        try:
            size = self.fleet.ask(node, "log_size", job_id=self.job.id) if cancels or not follows else 0
            offset = size if cancels else 0
            if cancels:
                self.fleet.ask(node, "cancel", job_id=self.job.id)
            while True:
                news = self.fleet.ask(node, "read", None, job_id=self.job.id, offset=offset, seconds=seconds)
                if news["dropped"]:
                    self.display.warning(node, f"{_amount(news['dropped'])} of the log were dropped here.")
                stage = self._show(node, news["text"], last_stage) or stage
                offset, result = news["offset"], Result(*news["result"])
                if last_stage and stage != last_stage:
                    return Result(RUNNING)
                # A running job may write faster than this reads.
                is_done = not follows and offset >= size if result.state == RUNNING else not news["text"]
                if is_done:
                    return result
        except NodeError as error:
            if not self.fleet.stopping.is_set():
                self.display.warning(node, f"the connection was lost: {error}")
            return None

    def _show(self, node: NodeRecord, text: str, last_stage: str | None) -> str | None:
        """Returns the stage that began last."""
        stage, output = None, []
        for line in text.split("\n")[:-1]:
            if line[:1] == OUTPUT:
                output.append(line[2:])
                continue
            self.display.output(node, output)
            output = []
            if line[:1] != STAGE:
                self.display.warning(node, line[2:])
            elif last_stage in (None, stage := line[2:]):
                self.display.stage(stage)
            else:
                return stage
        self.display.output(node, output)
        return stage


def _amount(size: int) -> str:
    return f"{size >> 20} MiB" if size >> 20 else f"{size:,} bytes"
