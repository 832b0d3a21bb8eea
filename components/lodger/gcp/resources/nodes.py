"""Plain instances: every pool but a queued one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lodger.gcp.catalog.machines import traits
from lodger.gcp.deployed.state import VM_TYPE, family_in
from lodger.gcp.resources import (
    INSTANCE_ADMIN,
    NETWORK_ADMIN,
    SECURITY_ADMIN,
    GcpKind,
    NeedBuilder,
    gcp,
    migrations,
)
from lodger.gcp.resources.boot import STARTUP_SCRIPT
from lodger.gcp.resources.disks import NO_DISKS, attach_disks, disk_hourly
from lodger.gcp.resources.migrations import later_attempt
from lodger.gcp.resources.network import ADDRESS_HOURLY
from lodger.gcp.resources.node_settings import NodeSettings, vm_creation_needs
from lodger.model.blueprint import Builder, node_record
from lodger.model.deferred import Input, Resource, apply
from lodger.model.kinds import ADDRESSES, BOOT_DISKS, Charge, Usage
from lodger.model.migrations import immutable_inputs
from lodger.model.names import digest
from lodger.model.node_script import with_installer
from lodger.model.permissions import REFRESH, START, STATUS, STOP, UP, UPDATE, Need
from lodger.model.plan import Node
from lodger.model.record import NodeRecord

if TYPE_CHECKING:
    from pulumi_gcp.compute import InstanceNetworkInterfaceArgsDict

#: The provider reads these back, and would replace the node at every up to be rid of them.
_ADDED_BY_GCP = ("scratchDisks", "scheduling.terminationTime")
#: After a refresh it also holds the disks that a person has attached, so it is written only for a change of our own.
_ATTACHED = "attachedDisks"
#: The provider guesses from two names whether a disk's image is of a family, and replaces the node if it thinks not.
_IMAGE = "bootDisk.initializeParams.image"


def add_instances(builder: Builder, shared: NodeSettings) -> list[Input[NodeRecord]]:
    plan, pool, setup = shared.plan, shared.pool, shared.setup
    settings = pool.settings
    placement = _add_placement(builder, shared) if settings.close_placement and pool.count else None
    # The provider replaces an instance when its boot device's name changes.
    device_name = apply(lambda inputs: f"boot-{digest(inputs)}", _immutable_inputs(shared))
    marks = dict.fromkeys(migrations.marks(settings.disk_gb), "true")
    shrinks = [f"metadata.{mark}" for mark in migrations.marks_of_larger_disks(settings.disk_gb)]
    image = apply(str, setup.image)
    family = None if settings.image is None else apply(family_in, image)
    records = []
    for node in (node for node in plan.nodes if node.pool is pool):
        keeps_family = settings.image is not None and shared.previous.has_family(node.name, image)
        # Omitted labels would stay on the disk. Empty ones at every up would strip those that others put there.
        no_labels: dict[str, str] | None = {} if node.name in shared.previous.tagged else None
        attached = attach_disks(builder, shared, node)
        ignored = {STARTUP_SCRIPT: True, _ATTACHED: not attached.has_changed, _IMAGE: keeps_family}
        installer = shared.previous.installers.get(node.name)
        for_the_script = {key: with_installer(text, installer) for key, text in shared.for_the_script.items()}
        call = gcp.compute.Instance(
            node.key,
            name=node.name,
            project=shared.project,
            zone=plan.zone,
            machine_type=pool.machine.name,
            guest_accelerators=shared.accelerators,
            boot_disk={
                "auto_delete": True,
                "device_name": device_name,
                "kms_key_self_link": shared.kms_key,
                "initialize_params": {
                    "image": image,
                    "size": settings.disk_gb,
                    "type": setup.disk_type,
                    "labels": shared.labels or no_labels,
                },
            },
            attached_disks=attached.entries,
            network_interfaces=[_interface(shared, node)],
            tags=[shared.network.tag],
            labels=shared.labels,
            metadata=shared.all_metadata | for_the_script | marks,
            metadata_startup_script=shared.startup_script,
            scheduling=shared.scheduling,
            service_account=shared.service_account,
            shielded_instance_config=shared.shielded_config,
            reservation_affinity=shared.reservation_affinity,
            resource_policies=placement.id if placement else None,
            allow_stopping_for_update=pool.can_stop,
        )
        instance = builder.add(
            call,
            depends_on=shared.depends_on,
            replace_on_changes=shrinks,
            ignore_changes=[*_ADDED_BY_GCP, *(path for path, is_ignored in ignored.items() if is_ignored)],
            # The engine heeds protect only once it is stored. Until then, creating first fails on the name.
            delete_before_replace=not plan.spec.protect,
            protect=plan.spec.protect,
        )
        records.append(apply(_record, node, instance.network_interfaces, instance.id, instance.instance_id, family))
    return records


def _immutable_inputs(shared: NodeSettings) -> tuple[Any, ...]:
    """Lists what the provider would try in place, to fail or to leave a node half changed.

    A change to these replaces every running instance. Add a new one by keyword.
    """
    plan, machine, settings = shared.plan, shared.pool.machine, shared.pool.settings
    facts = traits(machine.name)
    if facts.local_ssd or machine.tpu:
        # These changes all need a stop. The provider cannot stop a machine with local SSD, and a TPU must not.
        resize_class: Any = (machine.name, shared.identity and shared.identity.hash_key)
    elif settings.close_placement or settings.reservation:
        resize_class = machine.name
    else:
        resize_class = (facts.built_in_gpus and facts.family, facts.modern, facts.arm, facts.live_migration)
    return immutable_inputs(
        shared.network.hash_key,
        shared.metadata,
        resize_class,
        bool(settings.close_placement),
        # The provider takes an omitted value of these for "as it is".
        shared.attached_gpus,
        settings.reservation,
        shared.nic_type,
        plan.spec.gcp.shielded_vm,
        # GCP changes the termination action only of a stopped instance, and the provider does not stop it.
        stops_on_eviction=shared.pool.stops_on_eviction,
        kms_key=shared.kms_key,
        attempt=machine.tpu and later_attempt(shared.pool.settings.attempt),
    )


def _interface(shared: NodeSettings, node: Node) -> "InstanceNetworkInterfaceArgsDict":
    interface: InstanceNetworkInterfaceArgsDict = {"subnetwork": shared.network.subnet, "nic_type": shared.nic_type}
    if node.public:
        interface["access_configs"] = [{}]
    return interface


def _add_placement(builder: Builder, shared: NodeSettings) -> Resource:
    plan, pool = shared.plan, shared.pool
    names = builder.hashed_name(pool.name, "placement", inputs=(shared.project, plan.zone, pool.machine.name))
    call = gcp.compute.ResourcePolicy(
        names.key,
        name=names.name,
        project=shared.project,
        region=plan.region,
        # No VM count, so that the pool can grow.
        group_placement_policy={"collocation": "COLLOCATED"},
    )
    return builder.add(call)


def _record(node: Node, interfaces: Any, path: str, uid: str, family: str | None) -> NodeRecord:
    interface = interfaces[0] if interfaces else {}
    access_configs = interface.get("access_configs")
    return node_record(
        node,
        private_ip=interface.get("network_ip"),
        public_ip=access_configs[0].get("nat_ip") if access_configs else None,
        id=path,
        uid=uid,
        image_family=family,
        local_ssd=traits(node.pool.machine.name).local_ssd,
    )


def _instance_needs(builder: NeedBuilder) -> Iterator[Need]:
    inputs, disk = builder.inputs, builder.inputs["boot_disk"]["initialize_params"]
    yield from vm_creation_needs(builder, inputs, disk["image"], bool(disk["labels"]))
    if "attached_disks" in inputs:
        yield builder.need("instances.attachDisk", UPDATE, unless=NO_DISKS)
        yield builder.need("instances.detachDisk", UPDATE, only_when="an edit removes a data disk")
    yield from _edit_needs(builder)
    yield builder.need("instances.list", STATUS, only_when=f"you run lodger {STATUS}")
    if not inputs["allow_stopping_for_update"]:
        return
    for permission, step in (("stop", STOP), ("start", START)):
        yield builder.need(f"instances.{permission}", step, only_when=f"you run lodger {step}")
    yield builder.need("zoneOperations.get", STOP, START, only_when="you run lodger stop or start")
    for permission in ("instances.get", "disks.get"):  # Start ends with a refresh.
        yield builder.need(permission, START, only_when="you run lodger start")


def _edit_needs(builder: NeedBuilder) -> Iterator[Need]:
    """An edit may take a setting away, so its permissions are listed whether or not the setting is there."""
    inputs = builder.inputs
    for permission in ("instances.setLabels", "instances.setMetadata", "disks.resize"):
        yield builder.need(permission, UPDATE)
    if inputs["boot_disk"]["initialize_params"]["labels"]:
        yield builder.need("disks.setLabels", UPDATE)
    else:
        yield builder.need("disks.setLabels", UPDATE, only_when="an edit adds the first tag or removes the last")
    # Only the beta provider, which pulumi-gcp wraps, calls setSecurityPolicy when an address changes.
    for permission in ("addAccessConfig", "deleteAccessConfig", "setSecurityPolicy"):
        yield builder.need(f"instances.{permission}", UPDATE, only_when="an edit adds or removes a public address")
    # The provider cannot stop a machine with local SSD, and a TPU must not, so there these edits replace it.
    if traits(inputs["machine_type"]).local_ssd or not inputs["allow_stopping_for_update"]:
        return
    for permission in ("stop", "setServiceAccount", "start"):
        yield builder.need(f"instances.{permission}", UPDATE, only_when="an edit changes or removes identity")
    if "resource_policies" not in inputs and "reservation_affinity" not in inputs:
        for permission in ("stop", "setMachineType", "start"):
            yield builder.need(f"instances.{permission}", UPDATE)


def _instance_price(usage: Usage) -> Iterator[Charge]:
    disk = ("boot_disk", "initialize_params")
    yield Charge(BOOT_DISKS, disk_hourly(usage, usage.fact(*disk, "type"), usage.fact(*disk, "size")))
    # A stop releases an ephemeral address. A reserved one is a resource with a price of its own.
    if usage.plan and not (usage.nodes_are_stopped and usage.fact("allow_stopping_for_update")):
        configs = usage.fact("network_interfaces")[0].get("access_configs", ())
        yield from (usage.flat(ADDRESSES, ADDRESS_HOURLY) for config in configs if "nat_ip" not in config)


KINDS = (
    GcpKind(
        token=VM_TYPE,
        noun="VM",
        purpose="instances",
        cli="compute instances",
        price=_instance_price,
        collection="instances",
        operations="zone",
        also_needs={"zones.get": [UP], "disks.get": [UP, REFRESH, UPDATE]},
        needs_by_inputs=_instance_needs,
        roles={INSTANCE_ADMIN: "*", NETWORK_ADMIN: "get list", SECURITY_ADMIN: "list updateShieldedInstanceConfig"},
        is_always_listed=True,
    ),
    GcpKind(
        token="gcp:compute/resourcePolicy:ResourcePolicy",
        noun="resource policy",
        purpose="placement",
        unless="remove close_placement",
        cli="compute resource-policies",
        collection="resourcePolicies",
        operations="region",
        linking_needs={"resourcePolicies.use": [UP]},
        roles={INSTANCE_ADMIN: "*"},
        is_always_listed=True,
    ),
)
