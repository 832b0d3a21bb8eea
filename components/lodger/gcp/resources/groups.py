"""The pools whose VMs GCP makes in a managed instance group: flex-start pools and TPU slices."""

from typing import TYPE_CHECKING, Any

from lodger.gcp.resources import gcp
from lodger.gcp.resources.boot import SETTINGS_KEY, STARTUP_SCRIPT
from lodger.gcp.resources.migrations import later_attempt
from lodger.gcp.resources.node_settings import SCOPES, NodeSettings
from lodger.model.blueprint import Blueprint, gpu_count, tpu_record
from lodger.model.catalog import Tpu
from lodger.model.deferred import Input, apply
from lodger.model.migrations import immutable_inputs
from lodger.model.plan import PoolPlan
from lodger.model.record import QueuedPoolRecord

if TYPE_CHECKING:
    from pulumi_gcp.compute import InstanceGroupManager, RegionInstanceTemplate

_BASE_NAME_LIMIT = 58  # GCP adds five characters for each VM.


def group_key(pool: PoolPlan) -> str:
    return f"{pool.name}-group"


def add_group(
    blueprint: Blueprint, shared: NodeSettings, renewed_by: tuple[Any, ...] = (), **more: Any
) -> tuple[Input[str], "InstanceGroupManager"]:
    """The group and its name, with its template. Any change to its nodes makes a new group."""
    plan, pool = shared.plan, shared.pool
    template_name, template = _add_template(blueprint, shared)
    flex_start = plan.spec.gcp.flex_start
    immutable = immutable_inputs(
        *(template_name, plan.zone, pool.count, flex_start and flex_start.attempt),
        attempt=later_attempt(pool.settings.attempt),
        renewed_by=renewed_by,
    )
    name = blueprint.hashed_name(pool.name, inputs=immutable, limit=_BASE_NAME_LIMIT).name
    return name, blueprint.add(
        gcp.compute.InstanceGroupManager(
            group_key(pool),
            name=name,
            base_instance_name=name,
            project=shared.project,
            zone=plan.zone,
            versions=[{"instance_template": template.self_link}],
            instance_lifecycle_policy={"default_action_on_failure": "DO_NOTHING"},
            wait_for_instances=False,
            **more,
        ),
        depends_on=shared.depends_on,
        # GCP changes the size when it grants a request and when VMs end. Writing ours back would undo either.
        ignore_changes=["targetSize"],
        delete_before_replace=True,
        protect=plan.spec.protect,
    )


def group_record(shared: NodeSettings, name: Input[str], after: Input[str] | None) -> Input[QueuedPoolRecord]:
    """It waits for `after`, so that a stored record shows that the nodes were asked for."""
    return apply(_record, shared.pool, name, shared.for_the_script.get(SETTINGS_KEY, ""), after)


def _record(pool: PoolPlan, group: str, settings: str, _after: str | None) -> QueuedPoolRecord:
    machine = pool.machine
    return QueuedPoolRecord(
        pool=pool.name,
        count=pool.count,
        machine=machine.name,
        gpus=gpu_count(machine),
        tpu=tpu_record(machine),
        group=group,
        settings=settings,
    )


def _immutable_inputs(shared: NodeSettings) -> tuple[Any, ...]:
    """A change to these ends every granted run. Add a new one by keyword."""
    plan, pool, setup, identity = shared.plan, shared.pool, shared.setup, shared.identity
    return immutable_inputs(
        *(shared.project, plan.region, shared.network.hash_key, identity and identity.hash_key),
        *(pool.machine.name, shared.attached_gpus, setup.image, pool.settings.disk_gb, setup.disk_type),
        *(shared.nic_type, shared.labels, shared.metadata, plan.is_public(pool, 0), plan.spec.gcp.shielded_vm),
        shared.run_seconds,
        for_the_script=shared.for_the_script,
        kms_key=shared.kms_key,
        spot=pool.settings.spot,
        reservation=pool.settings.reservation,
    )


def _add_template(blueprint: Blueprint, shared: NodeSettings) -> tuple[Input[str], "RegionInstanceTemplate"]:
    plan, pool, setup, identity = shared.plan, shared.pool, shared.setup, shared.identity
    public, shielded = plan.is_public(pool, 0), plan.spec.gcp.shielded_vm
    names = blueprint.hashed_name(pool.name, "template", inputs=_immutable_inputs(shared))
    return names.name, blueprint.add(
        gcp.compute.RegionInstanceTemplate(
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
                    "source_image": apply(str, setup.image),
                    "disk_size_gb": pool.settings.disk_gb,
                    "disk_type": setup.disk_type,
                    "labels": shared.labels,
                    "disk_encryption_key": None if shared.kms_key is None else {"kms_key_self_link": shared.kms_key},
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
            metadata=shared.all_metadata,
            metadata_startup_script=shared.startup_script,
            scheduling=_scheduling(shared),
            reservation_affinity={"type": "NO_RESERVATION"} if pool.is_flex_start else shared.reservation_affinity,
            service_account={"email": identity.email, "scopes": SCOPES} if identity else None,
            shielded_instance_config={
                "enable_secure_boot": True,
                "enable_vtpm": True,
                "enable_integrity_monitoring": True,
            }
            if shielded
            else None,
        ),
        # What is not in the hash is to reach new pools alone, since a template cannot change.
        ignore_changes=[STARTUP_SCRIPT, "metadata"],
    )


def _scheduling(shared: NodeSettings) -> Any:
    if shared.run_seconds is None:
        # A group takes no spot VMs that delete themselves.
        return (
            {**shared.scheduling, "instance_termination_action": "STOP"}
            if shared.pool.settings.spot
            else shared.scheduling
        )
    return {
        "provisioning_model": "FLEX_START",
        "instance_termination_action": "DELETE",
        "on_host_maintenance": "TERMINATE",
        # A resize request forbids it, and a slice requires it.
        "automatic_restart": shared.pool.machine.tpu is not None,
        "max_run_duration": {"seconds": shared.run_seconds},
    }


def add_queued_pool(blueprint: Blueprint, shared: NodeSettings) -> Input[QueuedPoolRecord]:
    # A second request would add to the first one's VMs, so whatever changes the request renews the group too.
    name, group = add_group(blueprint, shared)
    # A refresh drops a request that GCP has purged. Declaring it again would queue for new VMs.
    request = None if shared.earlier.is_spent(name) else _add_request(blueprint, shared, name, group.name)
    return group_record(shared, name, request)


def request_key(pool: PoolPlan) -> str:
    return f"{pool.name}-request"


def _add_request(blueprint: Blueprint, shared: NodeSettings, name: Input[str], group: Input[str]) -> Input[str]:
    request = gcp.compute.ResizeRequest(
        request_key(shared.pool),
        name=name,
        project=shared.project,
        zone=shared.plan.zone,
        instance_group_manager=group,
        resize_by=shared.pool.count,
        requested_run_duration={"seconds": str(shared.run_seconds)},
        # The provider would cancel by the stored state, which fails after a grant. It goes with the group.
        deletion_policy="ABANDON",
    )
    return blueprint.add(request, delete_before_replace=True, protect=shared.plan.spec.protect).name


def add_tpu_group(blueprint: Blueprint, shared: NodeSettings, tpu: Tpu) -> Input[QueuedPoolRecord]:
    name, group = add_group(
        blueprint,
        shared,
        renewed_by=(tpu.topology,),
        target_size=shared.pool.count,
        target_size_policies=[{"mode": "BULK"}],
        resource_policies={"workload_policy": _add_policy(blueprint, shared, tpu)} if tpu.hosts > 1 else None,
    )
    return group_record(shared, name, group.name)


def _add_policy(blueprint: Blueprint, shared: NodeSettings, tpu: Tpu) -> Input[str]:
    """It wires the hosts into one slice."""
    plan = shared.plan
    names = blueprint.hashed_name(shared.pool.name, "topology", inputs=(shared.project, plan.region, tpu.topology))
    policy = gcp.compute.ResourcePolicy(
        names.key,
        name=names.name,
        project=shared.project,
        region=plan.region,
        workload_policy={"type": "HIGH_THROUGHPUT", "accelerator_topology": tpu.topology},
    )
    return blueprint.add(policy).self_link
