"""The SDK's resource classes to the type checker, and recorders of their arguments at run time.

So blueprints are checked against the locked SDK, and still import no Pulumi.
"""

from typing import TYPE_CHECKING

from lodger.plan.blueprint import recorder

if TYPE_CHECKING:
    from pulumi_azure_native.authorization import RoleAssignment as RoleAssignment
    from pulumi_azure_native.compute import AvailabilitySet as AvailabilitySet
    from pulumi_azure_native.compute import ProximityPlacementGroup as ProximityPlacementGroup
    from pulumi_azure_native.compute import VirtualMachine as VirtualMachine
    from pulumi_azure_native.compute import VirtualMachineExtension as VirtualMachineExtension
    from pulumi_azure_native.managedidentity import UserAssignedIdentity as UserAssignedIdentity
    from pulumi_azure_native.network import NatGateway as NatGateway
    from pulumi_azure_native.network import NetworkInterface as NetworkInterface
    from pulumi_azure_native.network import NetworkSecurityGroup as NetworkSecurityGroup
    from pulumi_azure_native.network import PublicIPAddress as PublicIPAddress
    from pulumi_azure_native.network import VirtualNetwork as VirtualNetwork
    from pulumi_azure_native.resources import ResourceGroup as ResourceGroup
else:
    RoleAssignment = recorder("pulumi_azure_native.authorization.RoleAssignment")
    AvailabilitySet = recorder("pulumi_azure_native.compute.AvailabilitySet")
    ProximityPlacementGroup = recorder("pulumi_azure_native.compute.ProximityPlacementGroup")
    VirtualMachine = recorder("pulumi_azure_native.compute.VirtualMachine")
    VirtualMachineExtension = recorder("pulumi_azure_native.compute.VirtualMachineExtension")
    UserAssignedIdentity = recorder("pulumi_azure_native.managedidentity.UserAssignedIdentity")
    NatGateway = recorder("pulumi_azure_native.network.NatGateway")
    NetworkInterface = recorder("pulumi_azure_native.network.NetworkInterface")
    NetworkSecurityGroup = recorder("pulumi_azure_native.network.NetworkSecurityGroup")
    PublicIPAddress = recorder("pulumi_azure_native.network.PublicIPAddress")
    VirtualNetwork = recorder("pulumi_azure_native.network.VirtualNetwork")
    ResourceGroup = recorder("pulumi_azure_native.resources.ResourceGroup")
