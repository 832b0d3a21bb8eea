"""The pools whose VMs GCP makes in a managed instance group: flex-start pools and TPU slices."""

from collections.abc import Iterator
from typing import Any

from lodger.gcp.catalog.machines import setup_for
from lodger.gcp.deployed.state import MANAGER_TYPE
from lodger.gcp.resources import INSTANCE_ADMIN, NETWORK_ADMIN, GcpKind, NeedList, gcp
from lodger.gcp.resources.boot import SETTINGS_KEY, STARTUP_SCRIPT
from lodger.gcp.resources.disks import disk_hourly
from lodger.gcp.resources.network import ADDRESS_HOURLY
from lodger.gcp.resources.node_settings import NodeSettings, add_act_as_need, add_creation_needs, add_policy
from lodger.model.blueprint import Builder, gpu_count, tpu_record
from lodger.model.catalog import Tpu
from lodger.model.deferred import Input, Ref, apply
from lodger.model.kinds import ADDRESSES, BOOT_DISKS, Charge, Usage
from lodger.model.migrations import immutable_inputs
from lodger.model.permissions import DESTROY, REFRESH, STATUS, UP
from lodger.model.plan import PoolPlan
from lodger.model.record import QueuedPoolRecord

_BASE_NAME_LIMIT = 58  # GCP adds five characters for each VM.
_NO_FLEX_START = "remove gcp.flex_start"


def group_key(pool: PoolPlan) -> str:
    return f"{pool.name}-group"


def request_key(pool: PoolPlan) -> str:
    return f"{pool.name}-request"


def _add_group(
    builder: Builder, shared: NodeSettings, renewed_by: tuple[Any, ...] = (), **more: Any
) -> tuple[Input[str], gcp.compute.InstanceGroupManager]:
    """Declares the group with its template, and returns it with its name. Any change to its nodes makes a new one."""
    plan, pool = shared.plan, shared.pool
    template_name, template = _add_template(builder, shared)
    flex_start = plan.spec.gcp.flex_start
    immutable = immutable_inputs(
        *(template_name, plan.zone, pool.count, flex_start and flex_start.attempt),
        attempt=shared.later_attempt,
        renewed_by=renewed_by,
    )
    name = builder.hashed_name(pool.name, inputs=immutable, limit=_BASE_NAME_LIMIT).name
    call = gcp.compute.InstanceGroupManager(
        group_key(pool),
        name=name,
        base_instance_name=name,
        project=shared.project,
        zone=plan.zone,
        versions=[{"instance_template": template.self_link}],
        instance_lifecycle_policy={"default_action_on_failure": "DO_NOTHING"},
        wait_for_instances=False,
        **more,
    )
    return name, builder.add(
        call,
        depends_on=shared.depends_on,
        # GCP changes the size when it grants a request and when VMs end. Writing ours back would undo either.
        ignore_changes=["targetSize"],
        delete_before_replace=True,
        protect=plan.spec.protect,
    )


def _record(shared: NodeSettings, group: str, _after: str | None) -> QueuedPoolRecord:
    """It waits for `_after`, so that a stored record shows that the nodes were asked for."""
    pool, machine = shared.pool, shared.pool.machine
    return QueuedPoolRecord(
        pool=pool.name,
        count=pool.count,
        machine=machine.name,
        gpus=gpu_count(machine),
        tpu=tpu_record(machine),
        group=group,
        settings=shared.for_the_script.get(SETTINGS_KEY, ""),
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


def _add_template(builder: Builder, shared: NodeSettings) -> tuple[Input[str], gcp.compute.RegionInstanceTemplate]:
    plan, pool, setup = shared.plan, shared.pool, shared.setup
    names = builder.hashed_name(pool.name, "template", inputs=_immutable_inputs(shared))
    call = gcp.compute.RegionInstanceTemplate(
        names.key,
        name=names.name,
        **shared.common_inputs,
        region=plan.region,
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
                "access_configs": [{}] if plan.is_public(pool, 0) else None,
            }
        ],
        metadata=shared.all_metadata,
        scheduling=_scheduling(shared),
        reservation_affinity={"type": "NO_RESERVATION"} if pool.is_flex_start else shared.reservation_affinity,
    )
    # What is not in the hash is to reach new pools alone, since a template cannot change.
    return names.name, builder.add(call, ignore_changes=[STARTUP_SCRIPT, "metadata"])


def _scheduling(shared: NodeSettings) -> Any:
    if shared.run_seconds is None:
        # A group takes no spot VMs that delete themselves.
        return shared.scheduling | ({"instance_termination_action": "STOP"} if shared.pool.settings.spot else {})
    return {
        "provisioning_model": "FLEX_START",
        "instance_termination_action": "DELETE",
        "on_host_maintenance": "TERMINATE",
        # A resize request forbids it, and a slice requires it.
        "automatic_restart": shared.pool.machine.tpu is not None,
        "max_run_duration": {"seconds": shared.run_seconds},
    }


def add_queued_pool(builder: Builder, shared: NodeSettings) -> Input[QueuedPoolRecord]:
    # A second request would add to the first one's VMs, so whatever changes the request renews the group too.
    name, group = _add_group(builder, shared)
    # A refresh drops a request that GCP has purged. Declaring it again would queue for new VMs.
    request = None if shared.previous.is_spent(name) else _add_request(builder, shared, name, group.name)
    return apply(_record, shared, name, request)


def _add_request(builder: Builder, shared: NodeSettings, name: Input[str], group: Input[str]) -> Input[str]:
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
    return builder.add(request, delete_before_replace=True, protect=shared.plan.spec.protect).name


def add_tpu_group(builder: Builder, shared: NodeSettings, tpu: Tpu) -> Input[QueuedPoolRecord]:
    inputs: dict[str, Any] = {"target_size": shared.pool.count, "target_size_policies": [{"mode": "BULK"}]}
    if tpu.hosts > 1:
        # This policy wires the hosts into one slice.
        wiring = {"type": "HIGH_THROUGHPUT", "accelerator_topology": tpu.topology}
        policy = add_policy(builder, shared, "topology", (shared.plan.region, tpu.topology), workload_policy=wiring)
        inputs["resource_policies"] = {"workload_policy": policy.self_link}
    name, group = _add_group(builder, shared, renewed_by=(tpu.topology,), **inputs)
    return apply(_record, shared, name, group.name)


def _group_needs(needs: NeedList, inputs: dict[str, Any]) -> None:
    link: Ref = inputs["versions"][0]["instance_template"]
    template = link.resource.inputs
    disk = template["disks"][0]
    add_creation_needs(needs, template, disk["source_image"], bool(disk["labels"]))
    needs.add("instanceGroups.get", DESTROY, only_when="deleting the group times out")
    needs.add("images.useReadOnly", UP, only_when="the image is in this project; a public one grants it to all")
    needs.add("instances.list instanceGroupManagers.get", STATUS, only_when="you run lodger status, ssh or run")
    if "target_size_policies" in inputs:  # gcloud looks for one whenever it describes a group.
        needs.add("autoscalers.list", STATUS, only_when="you run lodger status, ssh or run")


def _group_price(usage: Usage) -> Iterator[Charge]:
    """Only the plan tells how many nodes a group will have. They never stop."""
    plan = usage.plan
    if plan is None:
        return
    [pool] = (each for each in plan.queued_pools if group_key(each) == usage.key)
    yield Charge(BOOT_DISKS, disk_hourly(usage, setup_for(pool).disk_type, pool.settings.disk_gb), pool.count)
    if plan.is_public(pool, 0):
        yield usage.flat(ADDRESSES, ADDRESS_HOURLY, pool.count)


KINDS = (
    GcpKind(
        token="gcp:compute/resizeRequest:ResizeRequest",
        noun="resize request",
        purpose="the flex-start request",
        unless=_NO_FLEX_START,
        cli=None,  # It goes with its group, and so do its VMs.
        also_needs={
            "instanceGroupManagers.update": [UP],
            "instanceGroupManagers.get": [UP, REFRESH],
            "zoneOperations.get": [UP],
        },
    ),
    GcpKind(
        token=MANAGER_TYPE,
        noun="managed instance group",
        purpose="the flex-start group",
        unless=_NO_FLEX_START,
        cli="compute instance-groups managed",
        price=_group_price,
        operations="zone",
        also_needs={"instanceGroups.create": [UP], "instanceGroups.delete": [DESTROY]},
        needs_by_inputs=_group_needs,
        roles={INSTANCE_ADMIN: "*", NETWORK_ADMIN: "get list update"},
    ),
    GcpKind(
        token="gcp:compute/regionInstanceTemplate:RegionInstanceTemplate",
        noun="instance template",
        purpose="the flex-start template",
        unless=_NO_FLEX_START,
        cli="compute instance-templates",
        collection="instanceTemplates",
        operations="region",
        linking_needs={"instanceTemplates.useReadOnly": [UP]},
        needs_by_inputs=add_act_as_need,
        roles={INSTANCE_ADMIN: "*"},
    ),
)
