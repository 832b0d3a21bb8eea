"""The Azure resource types that the sandbox knows: their ids, and what cannot change in place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lodger.model.plan import Plan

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


@dataclass(frozen=True)
class Kind:
    #: The id after its group, with the inputs that fill it in braces.
    path: str
    #: Besides the path's inputs.
    replaces: tuple[str, ...] = ()
    #: What the provider plans as an update, and Azure refuses.
    immutable: tuple[str, ...] = ("location",)

    @property
    def name_inputs(self) -> list[str]:
        return [part.strip("{}") for part in self.path.split("/") if part.startswith("{")]


KINDS = {
    GROUP: Kind("", ("location",)),
    NETWORK: Kind("Microsoft.Network/virtualNetworks/{virtualNetworkName}", ("location",)),
    SUBNET: Kind("Microsoft.Network/virtualNetworks/{virtualNetworkName}/subnets/{subnetName}"),
    "azure-native:network:NetworkSecurityGroup": Kind(
        "Microsoft.Network/networkSecurityGroups/{networkSecurityGroupName}"
    ),
    "azure-native:network:ApplicationSecurityGroup": Kind(
        "Microsoft.Network/applicationSecurityGroups/{applicationSecurityGroupName}"
    ),
    ADDRESS: Kind("Microsoft.Network/publicIPAddresses/{publicIpAddressName}", ("location", "sku")),
    NAT: Kind("Microsoft.Network/natGateways/{natGatewayName}"),
    NIC: Kind(
        "Microsoft.Network/networkInterfaces/{networkInterfaceName}",
        immutable=("location", "enableAcceleratedNetworking", "ipConfigurations.subnet"),
    ),
    VM: Kind(
        "Microsoft.Compute/virtualMachines/{vmName}",
        ("location",),
        immutable=(
            *("storageProfile.osDisk", "storageProfile.imageReference"),
            *("osProfile", "networkProfile", "securityProfile", "zones", "plan"),
            *("priority", "evictionPolicy", "billingProfile", "availabilitySet", "proximityPlacementGroup"),
        ),
    ),
    DISK: Kind("Microsoft.Compute/disks/{diskName}", ("location",), ("zones", "creationData")),
    SCHEDULE: Kind("Microsoft.DevTestLab/schedules/{name}", immutable=("location", "targetResourceId")),
    EXTENSION: Kind("Microsoft.Compute/virtualMachines/{vmName}/extensions/{vmExtensionName}"),
    "azure-native:compute:ProximityPlacementGroup": Kind(
        "Microsoft.Compute/proximityPlacementGroups/{proximityPlacementGroupName}"
    ),
    AVAILABILITY_SET: Kind("Microsoft.Compute/availabilitySets/{availabilitySetName}"),
    IDENTITY: Kind("Microsoft.ManagedIdentity/userAssignedIdentities/{resourceName}"),
    ASSIGNMENT: Kind(
        "Microsoft.Authorization/roleAssignments/{roleAssignmentName}", ("scope", "principalId"), ("roleDefinitionId",)
    ),
}


_GALLERY_IMAGE = "Microsoft.Compute/galleries/{galleryName}/images"
#: Types that a cluster's arguments may name and whose ids cannot be guessed: the path, and the input with the name.
_IRREGULAR = {
    "azure-native:compute:Gallery": ("Microsoft.Compute/galleries", "galleryName"),
    "azure-native:compute:GalleryImage": (_GALLERY_IMAGE, "galleryImageName"),
    "azure-native:compute:GalleryImageVersion": (
        _GALLERY_IMAGE + "/{galleryImageName}/versions",
        "galleryImageVersionName",
    ),
    "azure-native:containerregistry:Registry": ("Microsoft.ContainerRegistry/registries", "registryName"),
    "azure-native:storage:BlobContainer": (
        "Microsoft.Storage/storageAccounts/{accountName}/blobServices/default/containers",
        "containerName",
    ),
}


def guessed_id(subscription: str, type_: str, name: str, inputs: Mapping[str, Any]) -> str:
    """For a type that is not listed here. It has the form of Azure's ids, and is often the real one."""
    _, module, kind = type_.split(":")
    names = {key.removesuffix("Name"): each for key, each in inputs.items() if key.endswith("Name")}
    group = f"/resourceGroups/{names.pop('resourceGroup')}" if "resourceGroup" in names else ""
    if type_ in _IRREGULAR:
        collection, key = _IRREGULAR[type_]
        own_path = f"{collection.format_map(defaultdict(str, inputs))}/{inputs.get(key, name)}"
        return f"/subscriptions/{subscription}{group}/providers/{own_path}"
    own = next((key for key in names if kind.lower().endswith(key.lower())), "resource")
    name = names.pop(own, None) or inputs.get("name") or name
    # Another name may be a parent's.
    parents = (f"{key}s/{each}" for key, each in sorted(names.items()) if key != "display")
    path = [*parents, f"{kind[0].lower()}{kind[1:]}s/{name}"]
    return f"/subscriptions/{subscription}{group}/providers/Microsoft.{module.capitalize()}/{'/'.join(path)}"


def named_ids(plan: Plan, subscription: str) -> Iterator[str]:
    spec, groups = plan.spec, f"/subscriptions/{subscription}/resourceGroups"
    if isinstance(spec.azure.resource_group, str):
        yield f"{groups}/{spec.azure.resource_group}"
    paths = {
        "Microsoft.Network/virtualNetworks/{}/subnets/{}": spec.azure.subnet,
        "Microsoft.Network/routeTables/{}": spec.azure.route_table,
        "Microsoft.Compute/diskEncryptionSets/{}": spec.azure.disk_encryption_set,
        "Microsoft.ManagedIdentity/userAssignedIdentities/{}": spec.identity.existing if spec.identity else None,
    }
    for path, written in paths.items():
        if isinstance(written, str) and written.startswith("/"):
            yield written.rstrip("/")
        elif isinstance(written, str):
            group, *names = [str(spec.azure.resource_group), *written.split("/")][-1 - path.count("{}") :]
            yield f"{groups}/{group}/providers/{path.format(*names)}"
    images = (str(pool.settings.image) for pool in plan.pools)
    yield from (image for image in images if image.lower().startswith("/subscriptions/"))
