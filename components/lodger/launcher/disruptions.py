"""Picks out the steps of a preview that end a node's work or lose data."""

from collections.abc import Callable, Iterable, Sequence

from pulumi.automation import OpType

from lodger import clouds
from lodger.launcher.anchor import COMPUTE_TYPES, DISK_TYPES
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.remote.engine_events import Step
from lodger.remote.export import Export
from lodger.spec.models import CLOUD_NAMES

_REMOVING = (OpType.REPLACE, OpType.DELETE, OpType.DELETE_REPLACED)
_RESTARTING = {name for cloud in CLOUD_NAMES for name in clouds.state(cloud).RESTARTING_INPUTS}


def removals(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step.op in _REMOVING and step.type in COMPUTE_TYPES | DISK_TYPES]


def restarts(steps: Iterable[Step]) -> list[Step]:
    updates = (step for step in steps if step.op is OpType.UPDATE and step.type in COMPUTE_TYPES)
    return [step for step in updates if _RESTARTING.intersection(step.changed)]


def nodes_in(steps: Sequence[Step], export: Export, record: ClusterRecord) -> Callable[[NodeRecord], bool]:
    """A test, since only the cloud knows the nodes of a queued pool."""
    of_current = {step.urn for step in steps if step.op is not OpType.DELETE_REPLACED}
    of_superseded = {step.urn for step in steps if step.op is OpType.DELETE_REPLACED}
    entries = [each for each in export.made if each.urn in (of_superseded if each.is_superseded else of_current)]
    ids, names = {each.id.lower() for each in entries}, {each.cloud_name for each in entries}
    pools = {pool.pool for pool in record.queued_pools if pool.group in names}
    return lambda node: node.id.lower() in ids or node.pool in pools
