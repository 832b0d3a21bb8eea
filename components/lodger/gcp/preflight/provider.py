"""What Lodger asks of GCP's Pulumi provider and of the previous state before it declares a cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pulumi
from pulumi_gcp import organizations

from lodger.gcp import ids
from lodger.gcp.deployed.state import Earlier, HeldDisk, existing_disk, from_state
from lodger.gcp.preflight.checker import connect as connect
from lodger.gcp.preflight.checker import endpoints
from lodger.gcp.resources import blueprint
from lodger.gcp.resources.groups import group_key, request_key
from lodger.model.blueprint import Blueprint
from lodger.model.deferred import awaited
from lodger.model.disks import DiskFacts, ExistingDisk
from lodger.model.plan import Plan
from lodger.model.stored import StoredCluster
from lodger.settings.layers import Layer, value_at
from lodger.system.http import Api, CannotTellError, NotFoundError, from_provider
from lodger.system.outputs import value_of


def read_earlier(stored: StoredCluster, component: pulumi.Resource) -> Earlier:
    url = endpoints(pulumi.runtime.get_config)["compute"]

    @cache
    def connect() -> Api:
        options = pulumi.InvokeOptions(parent=component)
        return Api(from_provider(lambda: organizations.get_client_config(opts=options).access_token), [url])

    find = partial(find_attached, component=component)
    earlier = from_state(stored, partial(_is_gone, connect, url), find)
    return replace(earlier, wait_for=partial(awaited, value_of=value_of))


def find_attached(project: str, zone: str, instance: str, component: pulumi.Resource) -> list[HeldDisk]:
    from pulumi_gcp import compute

    options = pulumi.InvokeOptions(parent=component)
    try:
        disks = compute.get_instance(name=instance, project=project, zone=zone, opts=options).attached_disks
    except Exception as error:  # The SDK raises no narrower type.
        if f"/instances/{instance} not found" in str(error):
            return []
        raise pulumi.RunError(f"The disks of {instance} cannot be looked up. {error}") from None
    return [
        HeldDisk(each.source, each.device_name, each.mode, ids.key_path(each.kms_key_self_link or ""))
        for each in disks or ()
    ]


def _is_gone(connect: Callable[[], Api], url: str, request: str) -> bool:
    """The provider has no function that reads a resize request."""
    try:
        connect().call(url + request)
    except NotFoundError:
        return True
    except CannotTellError as error:
        pulumi.log.warn(f"Lodger cannot tell whether GCP still has {request}: {error}. If not, up queues it again.")
    return False


def surprises(blueprint: Blueprint, earlier: Earlier) -> Iterator[str]:
    plan, inputs = blueprint.plan, {each.call.key: each.inputs for each in blueprint.declarations}
    for node in (node for node in plan.nodes if node.pool.machine.tpu and node.name in earlier.boot_devices):
        if earlier.wait_for(inputs[node.key]["boot_disk"]["device_name"]) != earlier.boot_devices[node.name]:
            yield (
                f"pools.{node.pool.name}: this edit replaces {node.key}, since a stopped TPU never starts again. "
                "Copy what you need from its boot disk to a data disk or a bucket first, or undo the edit."
            )
    for pool in plan.queued_pools:
        if (
            pool.name in earlier.groups
            and earlier.wait_for(inputs[group_key(pool)]["name"]) != earlier.groups[pool.name]
        ):
            yield (
                f"pools.{pool.name}: this edit deletes any nodes of the {pool.title}, with their disks and jobs, "
                "and queues again. Its nodes cannot change in place."
            )
        if not pool.machine.tpu and request_key(pool) not in inputs:
            hint = " If Pulumi refuses to drop the protected request, run pulumi refresh." if plan.spec.protect else ""
            yield (
                f"pools.{pool.name}: its flex-start request is gone, and is not made again. "
                f"To queue again, raise pools.{pool.name}.attempt.{hint}"
            )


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
