"""A flex-start pool: a template, an empty managed instance group, and a request to fill it."""

from typing import Any

from lodger.gcp import sdk
from lodger.gcp.node_settings import SCOPES, NodeSettings
from lodger.plan.blueprint import Blueprint, Declaration
from lodger.plan.deferred import derive
from lodger.plan.record import QueuedPoolRecord
from lodger.plan.record_parts import gpu_count
from lodger.spec.models import FlexStart
from lodger.spec.values import seconds_in

_BASE_NAME_LIMIT = 58  # GCP adds five characters for each VM.


def add_queued_pool(blueprint: Blueprint, shared: NodeSettings, flex_start: FlexStart) -> Any:
    """Returns the pool's deferred record."""
    plan, pool = shared.plan, shared.pool
    seconds = seconds_in(flex_start.run_duration)
    template = _add_template(blueprint, shared, seconds)
    # A second request would add to the first one's VMs, so whatever changes the request renews the group too.
    immutable = (template.inputs["name"], plan.zone, pool.count, flex_start.attempt)
    name = blueprint.fixed(pool.name, inputs=immutable, limit=_BASE_NAME_LIMIT).name
    group = blueprint.add(
        sdk.InstanceGroupManager(
            f"{pool.name}-group",
            name=name,
            base_instance_name=name,
            project=shared.project,
            zone=plan.zone,
            versions=[{"instance_template": template.output("self_link")}],
            instance_lifecycle_policy={"default_action_on_failure": "DO_NOTHING"},
            wait_for_instances=False,
        ),
        after=shared.after,
        # The request sets the size. A size of our own would shrink the group once it is granted.
        ignore=["targetSize"],
        delete_first=True,
        protect=plan.spec.protect,
    )
    blueprint.add(
        sdk.ResizeRequest(
            f"{pool.name}-request",
            name=name,
            project=shared.project,
            zone=plan.zone,
            instance_group_manager=group.output("name"),
            resize_by=pool.count,
            requested_run_duration={"seconds": str(seconds)},
            # The provider would cancel by the stored state, which fails after a grant. It goes with the group.
            deletion_policy="ABANDON",
        ),
        delete_first=True,
        protect=plan.spec.protect,
    )
    facts = {"pool": pool.name, "count": pool.count, "machine": pool.machine.name, "gpus": gpu_count(pool.machine)}
    return derive(QueuedPoolRecord.model_validate, {**facts, "group": name})


def _add_template(blueprint: Blueprint, shared: NodeSettings, seconds: int) -> Declaration:
    plan, pool, setup, identity = shared.plan, shared.pool, shared.setup, shared.identity
    public, shielded = plan.is_public(pool, 0), plan.spec.gcp.shielded_vm
    # Frozen: any change to this list ends every granted run.
    immutable = (
        *(shared.project, plan.region, shared.network.identity, identity and identity.identity),
        *(pool.machine.name, shared.attached_gpus, setup.image, pool.settings.disk_gb, setup.disk_type),
        *(shared.nic_type, shared.labels, shared.metadata, public, shielded, seconds),
    )
    names = blueprint.fixed(pool.name, "template", inputs=immutable)
    return blueprint.add(
        sdk.RegionInstanceTemplate(
            names.key,
            name=names.name,
            project=shared.project,
            region=plan.region,
            machine_type=pool.machine.name,
            guest_accelerators=[{"type": type_, "count": count} for type_, count in shared.attached_gpus] or None,
            disks=[
                {
                    "boot": True,
                    "auto_delete": True,
                    "source_image": derive(str, setup.image),
                    "disk_size_gb": pool.settings.disk_gb,
                    "disk_type": setup.disk_type,
                    "labels": shared.labels,
                }
            ],
            network_interfaces=[
                {
                    "subnetwork": shared.network.subnet,
                    "nic_type": shared.nic_type,
                    "access_configs": [{}] if public else None,
                }
            ],
            tags=[shared.network.tag],
            labels=shared.labels,
            metadata=shared.metadata,
            scheduling={
                "provisioning_model": "FLEX_START",
                "instance_termination_action": "DELETE",
                "on_host_maintenance": "TERMINATE",
                "automatic_restart": False,
                "max_run_duration": {"seconds": seconds},
            },
            reservation_affinity={"type": "NO_RESERVATION"},
            service_account={"email": identity.email, "scopes": SCOPES} if identity else None,
            shielded_instance_config={
                "enable_secure_boot": True,
                "enable_vtpm": True,
                "enable_integrity_monitoring": True,
            }
            if shielded
            else None,
        )
    )
