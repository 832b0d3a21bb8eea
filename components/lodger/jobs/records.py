"""Reads a cluster's jobs and their logs from what each node has recorded."""

import secrets
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from lodger.errors import InputError, LodgerError, near_miss
from lodger.jobs.fleet import Fleet
from lodger.jobs.ssh import Client, NodeError
from lodger.model.names import slug
from lodger.model.record import NodeRecord
from lodger.node.jobs import CANCELLED, FAILED, LOST, RUNNING, SUCCEEDED, Result
from lodger.node.log import OUTPUT, STAGE

#: The first that any node reports is the job's. A node that was stopped for another's sake says less than that one.
_PRECEDENCE = (RUNNING, FAILED, LOST, CANCELLED)


class SilentNodesError(LodgerError):
    """No node answers."""


@dataclass(frozen=True)
class Job:
    id: str
    #: By the first node's clock.
    started: float
    node_count: int
    #: Whether all its nodes reached the first, so that each knows how the whole job ended.
    linked: bool
    #: By stage, how many nodes have work in it.
    stages: Mapping[str, int]
    #: In the order of rank, for the nodes that were heard.
    results: Mapping[NodeRecord, Result]
    #: Its SKYPILOT_TASK_ID, which every attempt at the same work shares. Empty in records of earlier releases.
    task_id: str = ""
    #: Of the task's settings. Also empty in those records.
    task_digest: str = ""

    @property
    def facts(self) -> dict[str, Any]:
        """What each node records. Later releases read it, so a field may be added but never changed."""
        return {key: getattr(self, key) for key in _FACTS}

    @property
    def is_known(self) -> bool:
        """Whether the nodes that were heard are enough to tell its state."""
        states = {result.state for result in self.results.values()}
        return len(self.results) == self.node_count or bool(states - {SUCCEEDED}) or (self.linked and bool(states))

    @property
    def state(self) -> str:
        states = {result.state for result in self.results.values()}
        return next((state for state in _PRECEDENCE if state in states), SUCCEEDED if self.is_known else LOST)

    @property
    def exit_code(self) -> int | None:
        state = self.state
        return next((result.exit_code for result in self.results.values() if result.state == state), None)

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(result.reason for result in self.results.values() if result.reason))

    @property
    def ended_by(self) -> str:
        """One of `wind_up.CAUSES`, or no text if the job was not wound up."""
        return next((result.ended_by for result in self.results.values() if result.ended_by), "")

    def as_json(self) -> dict[str, Any]:
        started = f"{datetime.fromtimestamp(self.started, UTC):%Y-%m-%dT%H:%M:%SZ}"
        nodes = [node.key for node in self.results]
        outcome = {"state": self.state, "exit_code": self.exit_code, "ended_by": self.ended_by or None}
        return {"id": self.id, **outcome, "started": started, "nodes": nodes, "task_id": self.task_id or None}


_FACTS = ("id", "started", "node_count", "linked", "stages", "task_id", "task_digest")


def new_task_id(cluster: str) -> str:
    """Tasks use it as a folder's name and as a W&B run id, which has at most 64 characters."""
    return f"{slug(cluster)[:32]}-{datetime.now(UTC):%Y-%m-%d-%H-%M-%S}-{secrets.token_hex(4)}"


def jobs_from(reports: Iterable[tuple[NodeRecord, Sequence[Mapping[str, Any]]]]) -> list[Job]:
    """Oldest first."""
    records = sorted(((node, each) for node, own in reports for each in own), key=lambda pair: pair[1]["rank"])
    facts = {record["id"]: {key: record[key] for key in _FACTS if key in record} for _, record in records}
    results: dict[str, dict[NodeRecord, Result]] = {job_id: {} for job_id in facts}
    for node, record in records:
        results[record["id"]][node] = Result(*(record[key] for key in Result._fields))
    return sorted((Job(**facts[job_id], results=results[job_id]) for job_id in facts), key=lambda job: job.started)


def list_jobs(fleet: Fleet, stack: str) -> tuple[list[Job], list[str]]:
    """The jobs, and a warning for each node that did not answer."""
    silent: dict[NodeRecord, str] = {}

    def ask(node: NodeRecord) -> tuple[NodeRecord, Any]:
        try:
            return node, fleet.ask(node, "jobs")
        except NodeError as error:
            silent[node] = f"{node.key} does not answer, so its part of each job is left out: {error}"
            return node, ()

    nodes = fleet.client.record.nodes
    reports, warnings = fleet.each(nodes, ask), [silent[node] for node in nodes if node in silent]
    if nodes and len(silent) == len(nodes):
        raise SilentNodesError(f"{warnings[0]}\nJobs and their logs are kept on the nodes. See: lodger status {stack}")
    return jobs_from(reports), warnings


def cancel_job(client: Client, job: Job) -> bool:
    """Returns whether the whole job will end. It logs in anew, since the logins that follow the job are busy."""

    def tell(node: NodeRecord) -> bool:
        with suppress(NodeError):
            fleet.ask(node, "cancel", job_id=job.id)
            return True
        return False

    with closing(Fleet(client)) as fleet:
        told = sum(fleet.each(list(job.results), tell))
    return told == job.node_count or (job.linked and told > 0)


def find_job(jobs: Sequence[Job], job_id: str | None, stack: str) -> Job:
    """With no id, the latest."""
    if not jobs:
        raise LodgerError(f"The nodes hold no job. Start one with: lodger run {stack}")
    if job_id is None:
        return jobs[-1]
    if job := next((job for job in jobs if job.id == job_id.strip().lower()), None):
        return job
    hint = near_miss(job_id, (job.id for job in jobs))
    raise InputError.at(f"'{job_id}'", f"is not a job on these nodes.{hint} See: lodger jobs {stack}")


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
