"""Every Azure resource that goes over the wire, against Microsoft's schemas."""

from collections import Counter

import pytest

from support import arm, wire
from support.blueprints import declarable_kinds
from support.common import shared
from support.engine import kind


@pytest.fixture(scope="module")
def created(tmp_path_factory):
    shared("reference", "arm-schemas")
    return wire.creations(tmp_path_factory.mktemp("azure"), "azure")


def test_every_resource_of_every_example_passes(created):
    assert Counter(kind(call.type) for call in created) == wire.declared_kinds("azure")
    assert {call.id: found for call in created if (found := arm.complaints(call))} == {}


def test_every_kind_that_lodger_can_declare_was_sent(created):
    assert {kind(call.type) for call in created} == declarable_kinds("azure")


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
