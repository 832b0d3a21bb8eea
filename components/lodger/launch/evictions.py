"""Tells, after a run has failed, whether the cloud took its spot nodes away."""

import time
from collections.abc import Callable, Collection

from lodger.errors import LodgerError
from lodger.jobs.records import Job
from lodger.model.live import GONE, RUNNING, STOPPED, Survey
from lodger.model.plan import Plan
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.jobs import CANCELLED, FAILED, LOST, SUCCEEDED
from lodger.node.wind_up import EVICTION, SHUTDOWN
from lodger.planner.ssh_config import route
from lodger.stack import state
from lodger.system.programs import Timeout

#: From an eviction's notice, or a node's silence, until the cloud shows it.
SECONDS_TO_SHOW = 300
#: From an eviction's first sign to its end.
SECONDS_TO_SETTLE = 600


def has_ended_for_good(job: Job, record: ClusterRecord) -> bool:
    """Whether the nodes' own records rule an eviction out, whatever has become of the nodes since."""
    if job.ended_by:
        return job.ended_by not in (EVICTION, SHUTDOWN)
    if job.state != FAILED:
        return job.state in (SUCCEEDED, CANCELLED)
    # A rank fails when its peer is evicted. Without the node script, so does the evicted one, as it shuts down.
    heard = [result for result in job.results.values() if result.state != LOST]
    return record.node_script and len(heard) == job.node_count


def needed_nodes(record: ClusterRecord, pools: Collection[str]) -> list[NodeRecord]:
    """Those of a job's pools, and the head if it is the way in to them."""
    own = [node for node in record.nodes if node.pool in pools]
    jumps = {(route(record, node) or {}).get("ProxyJump") for node in own}
    return [node for node in record.nodes if node.pool in pools or node.name in jumps]


def evicted_nodes(
    record: ClusterRecord, plan: Plan, pools: Collection[str], job: Job | None, say: Callable[[str], None]
) -> list[NodeRecord]:
    """Among the nodes that a job on `pools` needs. Raises if one is down and no eviction explains it."""
    spot = [pool for pool in plan.pools if pool.settings.spot]
    # A group stops the hosts of a spot slice, and keeps them.
    fates = {pool.name: STOPPED if pool.stops_on_eviction or pool.is_queued else GONE for pool in spot}
    queued = {pool.pool for pool in record.queued_pools} & fates.keys() & set(pools)
    needed, settling = needed_nodes(record, pools), Timeout(SECONDS_TO_SETTLE).pauses(15)
    # A node winds its job up at the notice, while the cloud still calls it running.
    is_announced = job and job.is_known and (job.ended_by or job.state == LOST) and fates.keys() & set(pools)
    showing = Timeout(SECONDS_TO_SHOW if is_announced else 0).pauses(15)
    if is_announced:
        say("The job was cut off. Asking the cloud whether a node was evicted, which may take minutes to show.")
    while True:
        found = _survey(record, say)
        power, nodes = found.power, [*needed, *(node for node in found.record.nodes if node.pool in queued)]
        down = [node for node in nodes if power[node.name] != RUNNING]
        odd = [node for node in down if power[node.name] != fates.get(node.pool)]
        pause = next(settling if down else showing, None)
        if not odd and (down or pause is None):
            return down
        if pause is None or any(node.pool not in fates for node in odd):
            states = ", ".join(f"{node.key} is {power[node.name]}" for node in odd)
            raise LodgerError(f"No eviction explains why {states}, so nothing is brought back.")
        time.sleep(pause)


def _survey(record: ClusterRecord, say: Callable[[str], None]) -> Survey:
    """Outlasts a network that is down, which is also what most often loses a job's connection."""
    told = None
    for pause in Timeout(float("inf")).pauses(60):
        try:
            return state.survey(record)
        except LodgerError as error:
            if str(error) != told:
                say(f"Waiting until the cloud answers: {(told := str(error))}")
        time.sleep(pause)
    raise AssertionError("The pauses never end.")
