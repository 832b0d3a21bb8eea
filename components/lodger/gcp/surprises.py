"""What a run does to TPUs and queued pools that the engine's own lines do not tell."""

from collections.abc import Iterator

from lodger.gcp.earlier import Earlier
from lodger.gcp.flex_start import request_key
from lodger.gcp.templates import group_key
from lodger.plan.blueprint import Blueprint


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
