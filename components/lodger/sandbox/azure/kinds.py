"""The Azure resource types that the sandbox knows, one row each, and the forms of their ids.

A type's permissions follow from its id, as they do in Azure. None comes from Lodger's own lists, which they check.
"""

from dataclasses import dataclass
from typing import Any

from lodger.sandbox.cloud import BaseKind, Kinds

GROUP = "azure-native:resources:ResourceGroup"
VM = "azure-native:compute:VirtualMachine"
EXTENSION = "azure-native:compute:VirtualMachineExtension"
DISK = "azure-native:compute:Disk"
SCHEDULE = "azure-native:devtestlab:GlobalSchedule"
NETWORK = "azure-native:network:VirtualNetwork"
SUBNET = "azure-native:network:Subnet"
NIC = "azure-native:network:NetworkInterface"
ADDRESS = "azure-native:network:PublicIPAddress"
NAT = "azure-native:network:NatGateway"
AVAILABILITY_SET = "azure-native:compute:AvailabilitySet"
IDENTITY = "azure-native:managedidentity:UserAssignedIdentity"
ASSIGNMENT = "azure-native:authorization:RoleAssignment"

GROUP_TYPE = "Microsoft.Resources/subscriptions/resourceGroups"
_GROUP_ID = "/subscriptions/{subscription}/resourceGroups/{resourceGroupName}"


@dataclass(frozen=True, kw_only=True)
class Kind(BaseKind):
    #: The provider plans a change of these inputs as an update, which Azure refuses.
    immutable: tuple[str, ...] = ("location",)
    #: A reference to one takes this action. Any input called `id` is a reference.
    use: str = "join/action"
    has_one_user: bool = False
    #: When this type refers to one, Azure says so in this output.
    back_link: tuple[str, str] | None = None
    #: A tracked resource has tags, and is in `az resource list`.
    is_tracked: bool = True
    #: These words of az come before `show`. `az resource show` takes any type.
    az: str | None = None


def _in_group(path: str, **facts: Any) -> Kind:
    return Kind(f"{_GROUP_ID}/providers/Microsoft.{path}", **facts)


KINDS: Kinds[Kind] = Kinds({
    GROUP: Kind(_GROUP_ID, replaces=("location",)),
    NETWORK: _in_group("Network/virtualNetworks/{virtualNetworkName}", replaces=("location",), az="network vnet"),
    SUBNET: _in_group("Network/virtualNetworks/{virtualNetworkName}/subnets/{subnetName}", is_tracked=False),
    "azure-native:network:NetworkSecurityGroup": _in_group(
        "Network/networkSecurityGroups/{networkSecurityGroupName}", az="network nsg"
    ),
    "azure-native:network:ApplicationSecurityGroup": _in_group(
        "Network/applicationSecurityGroups/{applicationSecurityGroupName}",
        use="joinNetworkSecurityRule/action", az="network asg",
    ),
    ADDRESS: _in_group(
        "Network/publicIPAddresses/{publicIpAddressName}",
        replaces=("location", "sku"), makes={"ipAddress": "public ip"}, quota="PublicIPAddresses",
        has_one_user=True, back_link=(NAT, "natGateway"), az="network public-ip",
    ),
    NAT: _in_group("Network/natGateways/{natGatewayName}", az="network nat gateway"),
    NIC: _in_group(
        "Network/networkInterfaces/{networkInterfaceName}",
        immutable=("location", "enableAcceleratedNetworking", "ipConfigurations.subnet"),
        has_one_user=True, az="network nic",
    ),
    VM: _in_group(
        "Compute/virtualMachines/{vmName}",
        replaces=("location",),
        immutable=(
            "availabilitySet", "billingProfile", "evictionPolicy", "networkProfile", "osProfile", "plan", "priority",
            "proximityPlacementGroup", "securityProfile", "storageProfile.imageReference", "storageProfile.osDisk",
            "zones",
        ),
        makes={"vmId": "guid"}, az="vm",
    ),
    DISK: _in_group(
        "Compute/disks/{diskName}",
        replaces=("location",), immutable=("zones", "creationData"), use="write", has_one_user=True, az="disk",
    ),
    SCHEDULE: _in_group("DevTestLab/schedules/{name}", immutable=("location", "targetResourceId")),
    EXTENSION: _in_group("Compute/virtualMachines/{vmName}/extensions/{vmExtensionName}"),
    "azure-native:compute:ProximityPlacementGroup": _in_group(
        "Compute/proximityPlacementGroups/{proximityPlacementGroupName}", use="write", az="ppg"
    ),
    AVAILABILITY_SET: _in_group(
        "Compute/availabilitySets/{availabilitySetName}",
        use="write", back_link=(VM, "virtualMachines"), az="vm availability-set",
    ),
    IDENTITY: _in_group(
        "ManagedIdentity/userAssignedIdentities/{resourceName}",
        makes={"principalId": "guid", "clientId": "guid"}, use="assign/action", az="identity",
    ),
    ASSIGNMENT: Kind(
        "{scope}/providers/Microsoft.Authorization/roleAssignments/{roleAssignmentName}",
        replaces=("principalId",), immutable=("roleDefinitionId",), is_tracked=False,
    ),
})  # fmt: skip

#: A cluster refers to these collections and never makes one. A reference to them takes only a read.
READ_WHEN_USED = ("diskencryptionsets", "images", "versions")

_GALLERY = "Compute/galleries/{galleryName}"
#: A cluster's arguments may name these types, whose ids cannot be guessed. The last input names the resource.
IRREGULAR_IDS = {
    "azure-native:compute:Gallery": _GALLERY,
    "azure-native:compute:GalleryImage": _GALLERY + "/images/{galleryImageName}",
    "azure-native:compute:GalleryImageVersion": (
        _GALLERY + "/images/{galleryImageName}/versions/{galleryImageVersionName}"
    ),
    "azure-native:containerregistry:Registry": "ContainerRegistry/registries/{registryName}",
    "azure-native:storage:BlobContainer": (
        "Storage/storageAccounts/{accountName}/blobServices/default/containers/{containerName}"
    ),
}


def arm_type(id_: str) -> str:
    if "/providers/" not in id_:
        return GROUP_TYPE
    namespace, *rest = id_.rpartition("/providers/")[2].split("/")
    return "/".join([namespace, *rest[::2]])


def type_of(id_: str) -> str | None:
    """Returns the token of the row that has such ids, for a resource that no stack need have made."""
    wanted = arm_type(id_).lower()
    return next((type_ for type_, kind in KINDS.items() if arm_type(kind.id).lower() == wanted), None)


def kind_of(id_: str) -> Kind:
    """A type without a row gets the defaults."""
    return KINDS.get(type_of(id_) or "", Kind(id_))
