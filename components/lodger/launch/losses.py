"""Tells what a stack has to lose, and which steps of a preview would lose it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from pulumi.automation import OpType

from lodger.model import clouds
from lodger.model.plan import Plan
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.model.stored import StoredResource
from lodger.settings.models import CLOUD_NAMES
from lodger.stack.engine import Step
from lodger.stack.state import Export

COMPUTE_TYPES = {type_ for cloud in CLOUD_NAMES for type_ in clouds.deployed(cloud).COMPUTE_TYPES}
DISK_TYPES = {clouds.deployed(cloud).DISK_TYPE for cloud in CLOUD_NAMES}
_REMOVING = (OpType.REPLACE, OpType.DELETE, OpType.DELETE_REPLACED)
_RESTARTING = {name for cloud in CLOUD_NAMES for name in clouds.deployed(cloud).RESTARTING_INPUTS}


def reason_to_stay(export: Export, plan: Plan) -> str | None:
    """Returns why the stack must stay where it is, if it must."""
    held = {entry.type for entry in export.resources if not has_failed(entry)}
    reasons = {
        "it has been up here": any(each.record for each in export.components(None)),
        "it has a working node": held & COMPUTE_TYPES,
        "it has a data disk": any(entry.type in DISK_TYPES for entry in export.resources),
        "a killed Pulumi may have left resources here": export.pending_creates,
        "protect is set": plan.spec.protect or any(entry.is_protected for entry in export.resources),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def has_failed(entry: StoredResource) -> bool:
    return any(clouds.deployed(cloud).has_failed(entry) for cloud in CLOUD_NAMES)


def removals(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step.op in _REMOVING and step.type in COMPUTE_TYPES | DISK_TYPES]


def restarts(steps: Iterable[Step]) -> list[Step]:
    updates = (step for step in steps if step.op is OpType.UPDATE and step.type in COMPUTE_TYPES)
    return [step for step in updates if _RESTARTING.intersection(step.changed)]


def nodes_in(steps: Sequence[Step], export: Export, record: ClusterRecord) -> Callable[[NodeRecord], bool]:
    """Returns a test and not a list, since only the cloud knows the nodes of a queued pool."""
    of_current = {step.urn for step in steps if step.op is not OpType.DELETE_REPLACED}
    of_superseded = {step.urn for step in steps if step.op is OpType.DELETE_REPLACED}
    entries = [each for each in export.made if each.urn in (of_superseded if each.is_superseded else of_current)]
    ids, names = {each.id.lower() for each in entries}, {each.cloud_name for each in entries}
    pools = {pool.pool for pool in record.queued_pools if pool.group in names}
    return lambda node: node.id.lower() in ids or node.pool in pools


def losses(steps: Sequence[Step], export: Export) -> Iterator[str]:
    entries = {entry.urn: entry for entry in export.resources}
    # A replacement comes as three steps. What an earlier run failed to delete comes as the last alone.
    replaced = {step.urn: step for step in steps if step.op is OpType.REPLACE}
    deleted = {step.urn: step for step in steps if step.op in (OpType.DELETE, OpType.DELETE_REPLACED)}
    has_several = len({each.logical_name for each in export.all_components()}) > 1
    for urn, step in sorted((deleted | replaced).items()):
        entry = entries.get(urn) or StoredResource(urn)
        name = entry.logical_name if has_several else entry.key
        if step.type in COMPUTE_TYPES:
            yield _node_loss(name, step)
        elif step.type in DISK_TYPES and entry.is_retained:
            yield f"The data disk {entry.cloud_name} leaves the stack. It is kept, and bills until you delete it."
        elif step.type in DISK_TYPES:
            yield f"The data disk {entry.cloud_name} is deleted, with all that is on it."
    if any(step.type in COMPUTE_TYPES for step in replaced.values()):
        yield "A node is deleted before the cloud is asked for its replacement, for which there may be no capacity."


def _node_loss(name: str, step: Step) -> str:
    fate = "replaced" if step.op is OpType.REPLACE else "deleted"
    if step.type.endswith("GroupManager"):
        return f"All nodes of the pool {name.rpartition('-')[0]} are {fate}. Their disks and jobs are lost."
    return f"The node {name} is {fate}. Its boot disk and its jobs are lost."
