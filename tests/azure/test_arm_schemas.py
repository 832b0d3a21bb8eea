"""Every Azure resource that goes over the wire, against Microsoft's schemas."""

from collections import Counter

import pytest

from lodger.azure import ids
from lodger.azure.preflight.changes import Changes, template_entry
from lodger.sandbox.azure.cloud import DEFAULT_SUBSCRIPTION
from lodger.sandbox.store import differences
from support import arm, wire
from support.azure_checks import blueprint_of
from support.blueprints import declarable_kinds
from support.common import shared
from support.engine import kind


@pytest.fixture(scope="module")
def created():
    shared("reference", "arm-schemas")
    return wire.creations("azure")


def test_every_resource_of_every_example_passes(created):
    assert Counter(kind(call.type) for call in created) == wire.declared_kinds("azure")
    assert {call.id: found for call in created if (found := arm.complaints(call))} == {}


def test_every_kind_that_lodger_can_declare_was_sent(created):
    assert {kind(call.type) for call in created} == declarable_kinds("azure"), wire.ADD_A_VARIANT


def test_every_vm_has_a_login(created):
    """The schemas would pass a VM without one."""
    profiles = [
        arm.arm_body(call)["properties"]["osProfile"] for call in created if kind(call.type) == "VirtualMachine"
    ]
    assert profiles
    for profile in profiles:
        keys = profile["linuxConfiguration"]["ssh"]["publicKeys"]
        assert {key["path"] for key in keys} == {f"/home/{profile['adminUsername']}/.ssh/authorized_keys"}


@pytest.mark.parametrize(
    ("resource", "path", "value", "complaint"),
    [
        ("VirtualMachine", "storageProfile.osDisk.diskSizeGb", 64, "'diskSizeGb' was unexpected"),
        ("VirtualMachine", "storageProfile.osDisk.createOption", None, "'createOption' is a required"),
        ("VirtualMachine", "storageProfile.osDisk.deleteOption", "Remove", "'Remove' is not one of"),
        ("VirtualMachine", "storageProfile.osDisk.diskSizeGB", "256", "not of type 'integer'"),
        ("VirtualMachine", "networkProfile.networkInterfaces.0.isPrimary", True, "'isPrimary' was unexpected"),
        ("VirtualMachine", "securityProfile.uefiSettings.vtpmEnabled", True, "'vtpmEnabled' was unexpected"),
        ("VirtualMachine", "identity.type", "User", "'User' is not one of"),
        ("VirtualMachine", "plan.offer", "offer", "'offer' was unexpected"),
        ("VirtualMachine", "zones", [1], "not of type 'string'"),
        ("VirtualMachine", "priority", "[parameters('priority')]", "is not one of"),
        ("VirtualMachineExtension", "autoUpgrade", True, "'autoUpgrade' was unexpected"),
        ("VirtualMachineExtension", "type", None, "'type' is a required"),
        ("VirtualNetwork", "subnets.0.routeTable.ref", "table", "'ref' was unexpected"),
        ("NetworkSecurityGroup", "securityRules.0.protocol", "TCP/IP", "is not one of"),
        ("NetworkSecurityGroup", "securityRules.0.priority", None, "'priority' is a required"),
        ("NetworkInterface", "ipConfigurations.0.publicIpAddress", {"id": "ip"}, "'publicIpAddress' was unexpected"),
        ("PublicIPAddress", "sku.name", "Premium", "is not one of"),
        ("NatGateway", "publicIpAddresses", {"id": "ip"}, "not of type 'array'"),
        ("AvailabilitySet", "faultDomainCount", 1, "'faultDomainCount' was unexpected"),
        ("ProximityPlacementGroup", "tags", {"team": 1}, "not of type 'string'"),
        ("UserAssignedIdentity", "region", "westus", "'region' was unexpected"),
        ("RoleAssignment", "principalType", "ManagedIdentity", "is not one of"),
        ("ResourceGroup", "resourceGroupName", "my group", "does not match"),
    ],
)
def test_a_planted_mistake_is_found(created, resource, path, value, complaint):
    (found,) = arm.complaints(wire.with_mistake(created, resource, path, value))
    assert complaint in found


def test_the_template_of_the_live_checks_is_what_the_provider_is_sent(created):
    """All but the boot data and the role assignments."""
    sent = {}
    for call in (each for each in created if kind(each.type) != "RoleAssignment"):
        body = sent[call.id.lower()] = arm.arm_body(call)
        body.setdefault("properties", {}).pop("userData", None)
        body["properties"].get("osProfile", {}).pop("customData", None)
    matched, differing = set(), set()
    for plan in wire.plans("azure"):
        changes = Changes(blueprint_of(plan), {})
        group = ids.in_subscription(changes.group_id, DEFAULT_SUBSCRIPTION)
        for each in filter(None, [changes.new_group, *changes.declarations]):
            if each.kind != "RoleAssignment":
                body = template_entry(each, group)
                # The schemas' own name for an extension lacks its VM's.
                *parent, body["name"] = body["name"].split("/")
                ending = "/".join([*parent, body["type"].rpartition("/")[2], body["name"]]).lower()
                [id_] = [id_ for id_ in sent if id_.startswith(group.lower()) and id_.endswith(f"/{ending}")]
                assert arm.body_complaints(each.kind, body) == []
                differing |= {(each.kind, *found) for found in differences({"properties": {}, **body}, sent[id_])}
                matched.add(each.kind)
    assert matched == declarable_kinds("azure") - {"RoleAssignment"}
    # The SDK adds these two, as false, which is Azure's default too.
    assert differing == {("VirtualNetwork", f"properties.enable{each}Protection", "ADD") for each in ("Ddos", "Vm")}
