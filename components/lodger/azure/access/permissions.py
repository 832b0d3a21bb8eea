"""The actions that each declared resource needs, and what a subscription must have turned on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lodger.azure import ids
from lodger.model.blueprint import Blueprint, Declaration
from lodger.model.deferred import offline
from lodger.model.permissions import DESTROY, REFRESH, RUN, START, STATUS, STOP, UP, UPDATE, Need
from lodger.model.plan import Plan
from lodger.settings.layers import KeyPath

ENCRYPTION_AT_HOST = ("azure", "encryption_at_host")


def register_line(namespace: str) -> str:
    return f"az provider register --namespace {namespace}"


def registrations(plan: Plan) -> dict[KeyPath, str]:
    """The administrator's line, by the setting that needs it."""
    lines: dict[KeyPath, str] = {}
    if plan.spec.auto_stop.at:
        lines["auto_stop", "at"] = register_line("Microsoft.DevTestLab")
    if plan.spec.azure.encryption_at_host:
        lines[ENCRYPTION_AT_HOST] = (
            "az feature register --namespace Microsoft.Compute --name EncryptionAtHost "
            f"&& {register_line('Microsoft.Compute')}"
        )
    return lines


_GROUPS = "Microsoft.Resources/subscriptions/resourceGroups"
_VMS = "Microsoft.Compute/virtualMachines"
_NAME_A_GROUP = "name an existing group (azure.resource_group)"
_NAME_A_SUBNET = "name an existing subnet (azure.subnet)"
_NO_PLACEMENT = "set close_placement: false"
_POLLS = "a slow operation is polled, which a grant on the group also allows"
_PREFLIGHT = "you want the preflight, which otherwise warns that it could not tell"
_TIDIES = "you want lodger down to delete the group once it is empty"
_POLLED = {
    "Microsoft.Compute": ("locations/operations/read", "locations/diskOperations/read"),
    "Microsoft.Network": ("locations/operations/read", "locations/operationResults/read"),
}


@dataclass(frozen=True)
class _Kind:
    arm_type: str
    noun: str
    unless: str | None = None


KINDS = {
    "VirtualNetwork": _Kind("Microsoft.Network/virtualNetworks", "the network", _NAME_A_SUBNET),
    "NetworkSecurityGroup": _Kind(
        "Microsoft.Network/networkSecurityGroups", "the security group", "set firewall: false"
    ),
    "ApplicationSecurityGroup": _Kind(
        "Microsoft.Network/applicationSecurityGroups", "closing the nodes to the network", "set firewall: false"
    ),
    "PublicIPAddress": _Kind(
        "Microsoft.Network/publicIPAddresses", "public addresses", "set public_ips: none with egress: route"
    ),
    "NatGateway": _Kind("Microsoft.Network/natGateways", "the NAT gateway", "set egress: route"),
    "NetworkInterface": _Kind("Microsoft.Network/networkInterfaces", "NICs"),
    "VirtualMachine": _Kind(_VMS, "VMs"),
    "VirtualMachineExtension": _Kind(f"{_VMS}/extensions", "the GRID driver", "bring an image with the driver"),
    "Disk": _Kind("Microsoft.Compute/disks", "data disks", "remove disks"),
    "GlobalSchedule": _Kind("Microsoft.DevTestLab/schedules", "the daily stop", "remove auto_stop.at"),
    "ProximityPlacementGroup": _Kind("Microsoft.Compute/proximityPlacementGroups", "close placement", _NO_PLACEMENT),
    "AvailabilitySet": _Kind("Microsoft.Compute/availabilitySets", "the InfiniBand fabric", _NO_PLACEMENT),
    "UserAssignedIdentity": _Kind(ids.IDENTITY, "the identity", "name an existing identity (identity.existing)"),
    "RoleAssignment": _Kind(
        "Microsoft.Authorization/roleAssignments", "role assignments", "set identity.assign_roles: false"
    ),
}


def needs_of(blueprint: Blueprint) -> Iterator[Need]:
    needs = list(_stack_actions(blueprint))
    yield from needs
    for scope in dict.fromkeys(need.scope for need in needs):
        yield Need("Microsoft.Authorization/permissions/read", scope, (UP,), "the preflight", only_when=_PREFLIGHT)


def _stack_actions(blueprint: Blueprint) -> Iterator[Need]:
    group, *others = blueprint.declarations
    named = blueprint.plan.spec.azure.resource_group
    # Rights in a group that the stack makes can only come from the subscription.
    home = ids.group_id(str(named)) if group.is_read and named is not None else ids.SUBSCRIPTION
    yield Need(f"{_GROUPS}/read", home, (UP, REFRESH), "the resource group")
    if not group.is_read:
        yield Need(f"{_GROUPS}/write", home, (UP, UPDATE), "the resource group", unless=_NAME_A_GROUP)
    if named is None:
        for action in (f"{_GROUPS}/delete", "Microsoft.Resources/subscriptions/operationresults/read"):
            yield Need(action, home, (DESTROY,), "the resource group", only_when=_TIDIES)
    for declaration in others:
        yield from _own_actions(declaration, home)
        yield from _linked_actions(declaration, home)
    for action in ("read", "listKeys/action") if "sas" in blueprint.plan.sign_ins else ():
        when = "lodger run makes a SAS; on the storage account, if that is in another group"
        yield Need(f"Microsoft.Storage/storageAccounts/{action}", home, (RUN,), "mounts", only_when=when)


def _own_actions(declaration: Declaration, home: str) -> Iterator[Need]:
    kind = KINDS[declaration.kind]
    scope = offline(declaration.inputs["scope"]) if declaration.kind == "RoleAssignment" else home
    # The provider reads before it creates, to be sure that it takes over nothing.
    actions = {"read": (UP, REFRESH, UPDATE), "write": (UP, UPDATE), "delete": (DESTROY,)}
    if declaration.retain_on_delete:
        del actions["delete"]
    for action, steps in actions.items():
        yield Need(f"{kind.arm_type}/{action}", scope, steps, kind.noun, unless=kind.unless)
    namespace = kind.arm_type.split("/")[0]
    for action in _POLLED.get(namespace, ()):
        yield Need(f"{namespace}/{action}", home, (UP, UPDATE, DESTROY), "waiting for Azure", only_when=_POLLS)
    if declaration.kind == "VirtualMachine":
        implicit = "Azure checks it for a VM's own boot disk, which its documents leave open"
        for action, steps in actions.items():
            yield Need(f"Microsoft.Compute/disks/{action}", home, steps, "boot disks", only_when=implicit)
        # az gets a VM's instance view as a part of the VM, so instanceView/read would not do.
        for action, step in (("deallocate/action", STOP), ("start/action", START), ("read", STATUS)):
            yield Need(f"{_VMS}/{action}", home, (step,), "VMs", only_when=f"you run lodger {step}")
        yield Need(f"{namespace}/locations/operations/read", home, (STOP, START), "waiting for Azure", only_when=_POLLS)


def _linked_actions(declaration: Declaration, home: str) -> Iterator[Need]:
    for target, action, link in _links(declaration):
        linked_id = offline(link)
        scope = linked_id if linked_id.lower().startswith("/subscriptions/") else home
        # A link to one of the stack's own resources goes when that resource does.
        unless = next((kind.unless for kind in KINDS.values() if kind.arm_type == target and scope == home), None)
        yield Need(f"{target}/{action}", scope, (UP, UPDATE), KINDS[declaration.kind].noun, unless=unless)


def _links(declaration: Declaration) -> Iterator[tuple[str, str, Any]]:
    """The type, action and id of each resource that writing this one also touches."""
    inputs = declaration.inputs
    for part in (inputs, *inputs.get("subnets", ()), *inputs.get("ip_configurations", ())):
        for key, (target, action) in _LINK_KEYS.items():
            if key in part:
                yield target, action, part[key]["id"]
        for members in part.get("application_security_groups", ()):
            yield KINDS["ApplicationSecurityGroup"].arm_type, "joinIpConfiguration/action", members["id"]
    for rule in inputs.get("security_rules", ()):
        for members in rule.get("source_application_security_groups", ()):
            yield KINDS["ApplicationSecurityGroup"].arm_type, "joinNetworkSecurityRule/action", members["id"]
    for address in inputs.get("public_ip_addresses", ()):
        yield KINDS["PublicIPAddress"].arm_type, "join/action", address["id"]
    if "encryption" in inputs:
        yield ids.ENCRYPTION_SET, "read", inputs["encryption"]["disk_encryption_set_id"]
    if declaration.kind != "VirtualMachine":
        return
    if encryption_set := inputs["storage_profile"]["os_disk"]["managed_disk"].get("disk_encryption_set"):
        yield ids.ENCRYPTION_SET, "read", encryption_set["id"]
    for nic in inputs["network_profile"]["network_interfaces"]:
        yield KINDS["NetworkInterface"].arm_type, "join/action", nic["id"]
    for identity in inputs.get("identity", {}).get("user_assigned_identities", ()):
        yield ids.IDENTITY, "assign/action", identity
    if image := inputs["storage_profile"]["image_reference"].get("id"):
        in_gallery = "/galleries/" in image.lower()
        yield f"Microsoft.Compute/{'galleries/images/versions' if in_gallery else 'images'}", "read", image


_LINK_KEYS = {
    "subnet": (ids.SUBNET, "join/action"),
    "route_table": (ids.ROUTE_TABLE, "join/action"),
    "network_security_group": (KINDS["NetworkSecurityGroup"].arm_type, "join/action"),
    "nat_gateway": (KINDS["NatGateway"].arm_type, "join/action"),
    "public_ip_address": (KINDS["PublicIPAddress"].arm_type, "join/action"),
    # These two have no join action.
    "proximity_placement_group": (KINDS["ProximityPlacementGroup"].arm_type, "write"),
    "availability_set": (KINDS["AvailabilitySet"].arm_type, "write"),
}
