"""Says in words what the steps of a preview would lose."""

from collections.abc import Iterator, Sequence

from pulumi.automation import OpType

from lodger.launcher.anchor import COMPUTE_TYPES, DISK_TYPES
from lodger.plan.stored import StoredResource
from lodger.remote.engine_events import Step
from lodger.remote.export import Export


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
            yield _of_node(name, step)
        elif step.type in DISK_TYPES and entry.is_retained:
            yield f"The data disk {entry.cloud_name} leaves the stack. It is kept, and bills until you delete it."
        elif step.type in DISK_TYPES:
            yield f"The data disk {entry.cloud_name} is deleted, with all that is on it."
    if any(step.type in COMPUTE_TYPES for step in replaced.values()):
        yield "A node is deleted before the cloud is asked for its replacement, for which there may be no capacity."


def _of_node(name: str, step: Step) -> str:
    fate = "replaced" if step.op is OpType.REPLACE else "deleted"
    if step.type.endswith("GroupManager"):
        return f"All nodes of the pool {name.rpartition('-')[0]} are {fate}. Their disks and jobs are lost."
    return f"The node {name} is {fate}. Its boot disk and its jobs are lost."
