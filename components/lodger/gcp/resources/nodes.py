"""Plain instances: every pool but a queued one."""

from typing import TYPE_CHECKING, Any

from lodger.gcp.catalog.machines import traits
from lodger.gcp.deployed.state import family_in
from lodger.gcp.resources import gcp, migrations
from lodger.gcp.resources.boot import STARTUP_SCRIPT
from lodger.gcp.resources.disks import attach_disks
from lodger.gcp.resources.migrations import later_attempt
from lodger.gcp.resources.node_settings import SCOPES, NodeSettings
from lodger.model.blueprint import Blueprint, node_record
from lodger.model.deferred import Input, Resource, apply
from lodger.model.migrations import immutable_inputs
from lodger.model.names import digest
from lodger.model.node_script import with_installer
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


def add_instances(blueprint: Blueprint, shared: NodeSettings) -> list[Input[NodeRecord]]:
    plan, pool, setup, identity = shared.plan, shared.pool, shared.setup, shared.identity
    settings = pool.settings
    placement = _add_placement(blueprint, shared) if settings.close_placement and pool.count else None
    # The provider replaces an instance when its boot device's name changes.
    device_name = apply(lambda inputs: f"boot-{digest(inputs)}", _immutable_inputs(shared))
    marks = dict.fromkeys(migrations.marks(settings.disk_gb), "true")
    shrinks = [f"metadata.{mark}" for mark in migrations.marks_of_larger_disks(settings.disk_gb)]
    image = apply(str, setup.image)
    family = None if settings.image is None else apply(family_in, image)
    records = []
    for node in (node for node in plan.nodes if node.pool is pool):
        keeps_family = settings.image is not None and shared.earlier.has_family(node.name, image)
        # Omitted labels would stay on the disk. Empty ones at every up would strip those that others put there.
        no_labels: dict[str, str] | None = {} if node.name in shared.earlier.tagged else None
        attached = attach_disks(blueprint, shared, node)
        ignored = {STARTUP_SCRIPT: True, _ATTACHED: not attached.has_changed, _IMAGE: keeps_family}
        installer = shared.earlier.installers.get(node.name)
        for_the_script = {key: with_installer(text, installer) for key, text in shared.for_the_script.items()}
        call = gcp.compute.Instance(
            node.key,
            name=node.name,
            project=shared.project,
            zone=plan.zone,
            machine_type=pool.machine.name,
            guest_accelerators=[{"type": type_, "count": count} for type_, count in shared.attached_gpus] or None,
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
            service_account={"email": identity.email, "scopes": SCOPES} if identity else None,
            shielded_instance_config={
                "enable_secure_boot": True,
                "enable_vtpm": True,
                "enable_integrity_monitoring": True,
            }
            if plan.spec.gcp.shielded_vm
            else None,
            reservation_affinity=shared.reservation_affinity,
            resource_policies=placement.id if placement else None,
            allow_stopping_for_update=pool.can_stop,
        )
        instance = blueprint.add(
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
    """What the provider would try in place, to fail or to leave a node half changed.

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


def _add_placement(blueprint: Blueprint, shared: NodeSettings) -> Resource:
    plan, pool = shared.plan, shared.pool
    names = blueprint.hashed_name(pool.name, "placement", inputs=(shared.project, plan.zone, pool.machine.name))
    return blueprint.add(
        gcp.compute.ResourcePolicy(
            names.key,
            name=names.name,
            project=shared.project,
            region=plan.region,
            # No VM count, so that the pool can grow.
            group_placement_policy={"collocation": "COLLOCATED"},
        )
    )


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
