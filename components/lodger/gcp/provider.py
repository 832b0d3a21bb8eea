"""What Lodger asks of GCP's Pulumi provider before it declares a cluster."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from pulumi_gcp import organizations

from lodger.gcp import blueprint
from lodger.gcp.preflight import connect as connect
from lodger.gcp.state import existing_disk
from lodger.gcp.stored import read_earlier
from lodger.gcp.surprises import surprises
from lodger.plan.blueprint import Blueprint
from lodger.plan.disks import DiskFacts, ExistingDisk
from lodger.plan.model import Plan
from lodger.plan.stored import StoredCluster
from lodger.spec.layers import Layer, value_at


def defaults(given: Mapping[str, Any], component: pulumi.Resource) -> list[Layer]:
    if value_at(given, ("gcp", "project")) is not None:
        return []
    return [Layer("the provider", {"gcp": {"project": _project(component)}})]


def _project(component: pulumi.Resource) -> pulumi.Input[str]:
    if component.get_provider("gcp::") is None and (configured := pulumi.Config("gcp").get("project")):
        return configured
    return organizations.get_client_config_output(opts=pulumi.InvokeOptions(parent=component)).project


def build(plan: Plan, stored: StoredCluster, component: pulumi.Resource) -> Blueprint:
    earlier = read_earlier(stored, component)
    built = blueprint.build(plan, earlier)
    for warning in surprises(built, earlier):
        pulumi.log.warn(warning, component)
    return built


def find_disk(wanted: DiskFacts, component: pulumi.Resource) -> ExistingDisk | None:
    from pulumi_gcp import compute

    options = pulumi.InvokeOptions(parent=component)
    try:
        disk = compute.get_disk(name=wanted.name, project=wanted.home, zone=wanted.place, opts=options)
    except Exception as error:  # The SDK raises no narrower type.
        if f"/disks/{wanted.name} not found" in str(error):
            return None
        raise pulumi.RunError(f"The kept disk {wanted.name} cannot be looked up. {error}") from None
    keys = [{"kmsKeySelfLink": each.kms_key_self_link} for each in disk.disk_encryption_keys or ()]
    outputs = {"size": disk.size, "type": disk.type, "users": disk.users, "diskEncryptionKey": next(iter(keys), None)}
    return existing_disk(disk.id, outputs, is_kept=True) if disk.id else None


def find_principal(identity_id: str, component: pulumi.Resource) -> str:
    return f"serviceAccount:{identity_id.rpartition('/')[2]}"


def watch(declared: Sequence[pulumi.CustomResource]) -> None:
    """GCP keeps no resource in a failed state."""
