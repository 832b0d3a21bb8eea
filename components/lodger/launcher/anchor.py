"""Whether a stack may move. A move deletes every node and disk, so it is only for a stack that has none to lose."""

from lodger import clouds
from lodger.plan.model import Plan
from lodger.plan.stored import StoredResource
from lodger.remote.export import Export
from lodger.spec.models import CLOUD_NAMES

COMPUTE_TYPES = {type_ for cloud in CLOUD_NAMES for type_ in clouds.state(cloud).COMPUTE_TYPES}
DISK_TYPES = {clouds.state(cloud).DISK_TYPE for cloud in CLOUD_NAMES}


def anchor_of(export: Export, plan: Plan) -> str | None:
    """Why the stack must stay where it is, if it must."""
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
    return any(clouds.state(cloud).has_failed(entry) for cloud in CLOUD_NAMES)
