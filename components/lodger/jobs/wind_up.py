"""Asks the nodes that a command is about to end what they are working on, and has them wind it up."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from lodger.errors import LodgerError
from lodger.jobs.fleet import Fleet, open_fleet
from lodger.jobs.ssh import NodeError, UnreachableError
from lodger.model.live import GONE, STOPPED
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.wind_up import Progress
from lodger.stack import state

_SECONDS_BETWEEN_STEPS = 0.5
_LOGINS, _SECONDS_BETWEEN_LOGINS = 3, 2


@dataclass(frozen=True)
class Work:
    """What some nodes of one cluster are doing."""

    record: ClusterRecord
    progress: Mapping[NodeRecord, Progress] = field(default_factory=dict)
    #: Why each of the other nodes could not be asked.
    silent: Mapping[NodeRecord, str] = field(default_factory=dict)

    @property
    def jobs(self) -> dict[str, list[NodeRecord]]:
        """The nodes of each running job, by its id."""
        found: dict[str, list[NodeRecord]] = {}
        for node, progress in self.progress.items():
            for job_id in progress.jobs:
                found.setdefault(job_id, []).append(node)
        return found


def find_work(record: ClusterRecord, ends: Callable[[NodeRecord], bool]) -> Work:
    """On the nodes that `ends` picks. The cloud knows today's addresses, and which nodes are not worth a login."""
    nodes = list(record.nodes)
    # The cloud's own client is optional.
    with suppress(LodgerError):
        if record.queued_pools or any(map(ends, nodes)):
            found = state.survey(record)
            record = found.record
            nodes = [node for node in record.nodes if found.power[node.name] not in (STOPPED, GONE)]
    nodes = list(filter(ends, nodes))
    if not record.user:
        return Work(record, silent=dict.fromkeys(nodes, "no finished pulumi up has recorded how to log in"))
    return _ask(record, nodes, _look)


def look_again(work: Work) -> Work:
    """A node that was silent is not waited for twice."""
    return _ask(work.record, work.progress, _look)


def wind_up(work: Work, cause: str, on_step: Callable[[NodeRecord, Progress], None]) -> Work:
    """Cancels the jobs of `work`, and no other. Returns what is left when they have ended and no upload can go on."""
    job_ids = list(work.jobs)

    def step(fleet: Fleet, node: NodeRecord) -> Progress:
        # A connection that breaks must not cost the node its uploads.
        for _ in range(_LOGINS - 1):
            with suppress(UnreachableError):
                return Progress(**fleet.ask(node, "wind_up", cause=cause, job_ids=job_ids))
            fleet.stopping.wait(_SECONDS_BETWEEN_LOGINS)
        return Progress(**fleet.ask(node, "wind_up", cause=cause, job_ids=job_ids))

    def finish(fleet: Fleet, node: NodeRecord) -> Progress:
        while True:
            progress = step(fleet, node)
            if progress.is_over or set(progress.jobs) - set(job_ids) or fleet.stopping.wait(_SECONDS_BETWEEN_STEPS):
                return progress
            on_step(node, progress)

    return _ask(work.record, work.progress, finish)


def _look(fleet: Fleet, node: NodeRecord) -> Progress:
    return Progress(**fleet.ask(node, "wind_up", cause="", job_ids=[]))


def _ask(record: ClusterRecord, nodes: Iterable[NodeRecord], ask: Callable[[Fleet, NodeRecord], Progress]) -> Work:
    nodes = list(nodes)

    def answer(node: NodeRecord) -> Progress | str:
        try:
            return ask(fleet, node)
        except NodeError as error:
            return str(error)

    if not nodes:
        return Work(record)
    try:
        with open_fleet(record) as fleet:
            answers = dict(zip(nodes, fleet.each(nodes, answer), strict=True))
    except LodgerError as error:
        return Work(record, silent=dict.fromkeys(nodes, str(error)))
    progress = {node: each for node, each in answers.items() if isinstance(each, Progress)}
    return Work(record, progress, {node: each for node, each in answers.items() if isinstance(each, str)})
