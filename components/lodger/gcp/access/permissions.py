"""The permissions that each declared resource needs: its own, those on what it uses, and the provider's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lodger.gcp import ids
from lodger.gcp.catalog.machine_setup import PUBLIC_IMAGE_PROJECTS
from lodger.gcp.catalog.machines import traits
from lodger.gcp.catalog.tpus import chips_of
from lodger.gcp.ids import cluster_project
from lodger.model.blueprint import Blueprint, Declaration
from lodger.model.deferred import Ref, offline
from lodger.model.permissions import DESTROY, REFRESH, START, STATUS, STOP, UP, UPDATE, Need

_NAME_A_SUBNET = "name an existing subnet (gcp.subnet)"
_NO_FLEX_START = "remove gcp.flex_start"
_NO_DISKS = "remove disks"
_NO_ASSIGNMENTS = "set identity.assign_roles: false"
_WRITES = (UP, UPDATE, DESTROY)


@dataclass(frozen=True)
class _NeedBuilder:
    """Builds the needs of one declaration."""

    declaration: Declaration
    noun: str
    unless: str | None

    @property
    def inputs(self) -> dict[str, Any]:
        return self.declaration.inputs

    @property
    def home(self) -> str:
        return f"projects/{self.inputs['project']}" if "project" in self.inputs else f"buckets/{self.inputs['bucket']}"

    def need(self, permission: str, *steps: str, scope: str | None = None, **more: str) -> Need:
        full = permission if permission.count(".") == 2 else f"compute.{permission}"
        return Need(full, scope or self.home, steps, self.noun, more.get("only_when"), more.get("unless", self.unless))

    def lifecycle(self, collection: str, operations: str | None) -> Iterator[Need]:
        yield self.need(f"{collection}.create", UP)
        yield self.need(f"{collection}.get", UP, REFRESH, UPDATE)
        yield self.need(f"{collection}.delete", DESTROY)
        if operations:
            yield self.need(f"{operations}Operations.get", *_WRITES)


def _making_vms(builder: _NeedBuilder, node: dict[str, Any], image: str, has_disk_labels: bool) -> Iterator[Need]:
    """What GCP checks of whoever makes a VM, directly or through a group. `node` is an instance or template."""
    # The provider labels everything, and keys and network tags go in with the create call.
    for permission in ("create", "setMetadata", "setTags", "setLabels"):
        yield builder.need(f"instances.{permission}", UP)
    yield builder.need("disks.create", UP)
    if has_disk_labels:
        yield builder.need("disks.setLabels", UP)
    interface = node["network_interfaces"][0]
    subnet = offline(interface["subnetwork"]) or None
    yield builder.need("subnetworks.use", UP, scope=subnet)
    if interface.get("access_configs"):
        yield builder.need("subnetworks.useExternalIp", UP, scope=subnet, unless="set public_ips: none")
    if "service_account" in node:
        yield builder.need("instances.setServiceAccount", UP, unless="remove identity")
        yield _acting_as(builder, node)
    if ids.project_of(image) not in PUBLIC_IMAGE_PROJECTS:
        yield builder.need("images.useReadOnly", UP, scope=image, unless="use a public image")


def _acting_as(builder: _NeedBuilder, node: dict[str, Any]) -> Need:
    email = offline(node["service_account"]["email"])
    scope = ids.service_account_path(email, node["project"]) if email else None
    return builder.need("iam.serviceAccounts.actAs", UP, scope=scope, unless="remove identity")


def _instance(builder: _NeedBuilder) -> Iterator[Need]:
    inputs, disk = builder.inputs, builder.inputs["boot_disk"]["initialize_params"]
    yield from builder.lifecycle("instances", "zone")
    yield from _making_vms(builder, inputs, disk["image"], bool(disk["labels"]))
    yield builder.need("zones.get", UP)
    yield builder.need("disks.get", UP, REFRESH, UPDATE)
    if "resource_policies" in inputs:
        yield builder.need("resourcePolicies.use", UP, unless="remove close_placement")
    if "attached_disks" in inputs:
        yield builder.need("disks.use", UP, UPDATE, unless=_NO_DISKS)
        yield builder.need("instances.attachDisk", UPDATE, unless=_NO_DISKS)
        yield builder.need("instances.detachDisk", UPDATE, only_when="an edit removes a data disk")
    yield from _editing_an_instance(builder)
    yield builder.need("instances.list", STATUS, only_when=f"you run lodger {STATUS}")
    if not inputs["allow_stopping_for_update"]:
        return
    for permission, step in (("stop", STOP), ("start", START)):
        yield builder.need(f"instances.{permission}", step, only_when=f"you run lodger {step}")
    yield builder.need("zoneOperations.get", STOP, START, only_when="you run lodger stop or start")
    for permission in ("instances.get", "disks.get"):  # Start ends with a refresh.
        yield builder.need(permission, START, only_when="you run lodger start")


def _editing_an_instance(builder: _NeedBuilder) -> Iterator[Need]:
    """An edit may take a setting away, so its permissions are listed whether or not the setting is there."""
    inputs = builder.inputs
    for permission in ("instances.setLabels", "instances.setMetadata", "disks.resize"):
        yield builder.need(permission, UPDATE)
    if inputs["boot_disk"]["initialize_params"]["labels"]:
        yield builder.need("disks.setLabels", UPDATE)
    else:
        yield builder.need("disks.setLabels", UPDATE, only_when="an edit adds the first tag or removes the last")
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


def _disk(builder: _NeedBuilder) -> Iterator[Need]:
    is_kept = builder.declaration.retain_on_delete
    yield from (need for need in builder.lifecycle("disks", "zone") if not (is_kept and need.steps == (DESTROY,)))
    if not is_kept:  # The provider looks for instances that still hold it.
        yield builder.need("disks.get", DESTROY)
    yield builder.need("disks.setLabels", UP, UPDATE)
    yield builder.need("disks.resize", UPDATE)


def _template(builder: _NeedBuilder) -> Iterator[Need]:
    yield from builder.lifecycle("instanceTemplates", "region")
    if "service_account" in builder.inputs:
        yield _acting_as(builder, builder.inputs)


def _instance_group(builder: _NeedBuilder) -> Iterator[Need]:
    link: Ref = builder.inputs["versions"][0]["instance_template"]
    template = link.resource.inputs
    disk = template["disks"][0]
    yield from builder.lifecycle("instanceGroupManagers", "zone")
    yield from _making_vms(builder, template, disk["source_image"], bool(disk["labels"]))
    yield builder.need("instanceTemplates.useReadOnly", UP)
    if "resource_policies" in builder.inputs:
        yield builder.need("resourcePolicies.use", UP)
    yield builder.need("instanceGroups.create", UP)
    yield builder.need("instanceGroups.delete", DESTROY)
    yield builder.need("instanceGroups.get", DESTROY, only_when="deleting the group times out")
    yield builder.need(
        "images.useReadOnly", UP, only_when="the image is in this project; a public one grants it to all"
    )
    for permission in ("instances.list", "instanceGroupManagers.get"):
        yield builder.need(permission, STATUS, only_when="you run lodger status, ssh or run")
    if "target_size_policies" in builder.inputs:  # gcloud looks for one whenever it describes a group.
        yield builder.need("autoscalers.list", STATUS, only_when="you run lodger status, ssh or run")


def _resize_request(builder: _NeedBuilder) -> Iterator[Need]:
    yield builder.need("instanceGroupManagers.update", UP)
    yield builder.need("instanceGroupManagers.get", UP, REFRESH)
    yield builder.need("zoneOperations.get", UP)


def _in_network(collection: str, operations: str) -> Callable[[_NeedBuilder], Iterator[Need]]:
    def needs(builder: _NeedBuilder) -> Iterator[Need]:
        yield from builder.lifecycle(collection, operations)
        yield builder.need("networks.updatePolicy", *_WRITES)
        if builder.declaration.call.key.startswith("allow-from"):
            yield builder.need("firewalls.update", UPDATE)

    return needs


def _nat(builder: _NeedBuilder) -> Iterator[Need]:
    yield builder.need("routers.get", UP, REFRESH, DESTROY)
    yield builder.need("routers.update", UP, DESTROY)


def _policy_member(collection: str) -> Callable[[_NeedBuilder], Iterator[Need]]:
    def needs(builder: _NeedBuilder) -> Iterator[Need]:
        yield builder.need(f"{collection}.getIamPolicy", UP, REFRESH, DESTROY)
        yield builder.need(f"{collection}.setIamPolicy", UP, DESTROY)

    return needs


KINDS: dict[str, tuple[Callable[[_NeedBuilder], Iterator[Need]], str, str | None]] = {
    "Network": (lambda builder: builder.lifecycle("networks", "global"), "the network", _NAME_A_SUBNET),
    "Subnetwork": (_in_network("subnetworks", "region"), "the subnet", _NAME_A_SUBNET),
    "Firewall": (_in_network("firewalls", "global"), "firewall rules", "set firewall: false"),
    "Router": (_in_network("routers", "region"), "NAT", _NAME_A_SUBNET),
    "RouterNat": (_nat, "NAT", _NAME_A_SUBNET),
    "Instance": (_instance, "instances", None),
    "Disk": (_disk, "data disks", _NO_DISKS),
    "ResourcePolicy": (
        lambda builder: builder.lifecycle("resourcePolicies", "region"),
        "placement",
        "remove close_placement",
    ),
    "RegionInstanceTemplate": (_template, "the flex-start template", _NO_FLEX_START),
    "InstanceGroupManager": (_instance_group, "the flex-start group", _NO_FLEX_START),
    "ResizeRequest": (_resize_request, "the flex-start request", _NO_FLEX_START),
    "Account": (
        lambda builder: builder.lifecycle("iam.serviceAccounts", None),
        "the service account",
        "name an existing account (identity.existing)",
    ),
    "IAMMember": (_policy_member("resourcemanager.projects"), "role bindings", _NO_ASSIGNMENTS),
    "BucketIAMMember": (_policy_member("storage.buckets"), "role bindings", _NO_ASSIGNMENTS),
}


def _is_of_tpu_group(declaration: Declaration) -> bool:
    inputs = declaration.inputs
    is_its_template = declaration.kind == "RegionInstanceTemplate" and chips_of(inputs["machine_type"]) is not None
    return is_its_template or "target_size_policies" in inputs or "workload_policy" in inputs


def needs_of(blueprint: Blueprint) -> Iterator[Need]:
    home = f"projects/{cluster_project(blueprint.plan)}"
    needs: list[Need] = []
    for declaration in blueprint.declarations:
        needs_for, noun, unless = KINDS[declaration.kind]
        if _is_of_tpu_group(declaration):
            noun, unless = "the TPU's group", "use TPUs of one host, without gcp.flex_start"
        needs += needs_for(_NeedBuilder(declaration, noun, unless))
    return iter(sorted(needs, key=lambda need: need.scope != home))
