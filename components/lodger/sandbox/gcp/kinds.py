"""The GCP resource types that the sandbox knows: their ids, and what the provider replaces on."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

LINK = "https://www.googleapis.com/compute/v1/"


def path_of(link: str) -> str:
    """A link or a path, from projects/ on."""
    return link[max(link.find("projects/"), 0) :].rstrip("/")


def project_of(link: str) -> str:
    return path_of(link).split("/")[1]


def is_name(text: str) -> bool:
    return len(text) <= 63 and bool(re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", text))


def account_path(email: str, project: str) -> str:
    """The email of one of Google's default accounts does not name its project."""
    home, _, rest = email.partition("@")[2].partition(".")
    return f"projects/{home if rest == 'iam.gserviceaccount.com' else project}/serviceAccounts/{email}"


def network_path(written: str, project: str) -> str:
    """From the config's NAME, HOST/NAME or path."""
    if "projects/" in written:
        return path_of(written)
    host, _, name = written.rpartition("/")
    return f"projects/{host or project}/global/networks/{name}"


def subnet_path(written: str, project: str, region: str) -> str:
    """From the config's NAME or path."""
    return path_of(written) if "/" in written else f"projects/{project}/regions/{region}/subnetworks/{written}"


NETWORK = "gcp:compute/network:Network"
SUBNET = "gcp:compute/subnetwork:Subnetwork"
FIREWALL = "gcp:compute/firewall:Firewall"
ROUTER = "gcp:compute/router:Router"
NAT = "gcp:compute/routerNat:RouterNat"
INSTANCE = "gcp:compute/instance:Instance"
DISK = "gcp:compute/disk:Disk"
PLACEMENT = "gcp:compute/resourcePolicy:ResourcePolicy"
TEMPLATE = "gcp:compute/regionInstanceTemplate:RegionInstanceTemplate"
GROUP = "gcp:compute/instanceGroupManager:InstanceGroupManager"
REQUEST = "gcp:compute/resizeRequest:ResizeRequest"
ACCOUNT = "gcp:serviceaccount/account:Account"
PROJECT_MEMBER = "gcp:projects/iAMMember:IAMMember"
BUCKET_MEMBER = "gcp:storage/bucketIAMMember:BucketIAMMember"


@dataclass(frozen=True)
class Kind:
    id: str
    #: The permissions, less their prefix, to create, read and delete one.
    create: str
    read: str
    delete: str
    replaces: tuple[str, ...] = ()
    prefix: str = "compute"
    name_input: str | None = "name"

    @property
    def id_inputs(self) -> list[str]:
        return [part.partition("}")[0] for part in self.id.split("{")[1:]]


def _compute(place: str, collection: str, replaces: str = "", also: str = "", also_create: str = "") -> Kind:
    writes = f"{also} {place.removesuffix('s')}Operations.get"
    where = "global" if place == "global" else f"{place}/{{{place.removesuffix('s')}}}"
    return Kind(
        f"projects/{{project}}/{where}/{collection}/{{name}}",
        create=f"{collection}.create {also_create} {writes}",
        read=f"{collection}.get" + " disks.get" * (collection == "instances"),
        delete=f"{collection}.delete {writes}" + " instanceGroups.delete" * (collection == "instanceGroupManagers"),
        replaces=tuple(replaces.split()),
    )


KINDS = {
    NETWORK: _compute("global", "networks", "autoCreateSubnetworks"),
    SUBNET: _compute("regions", "subnetworks", "network", "networks.updatePolicy"),
    FIREWALL: _compute("global", "firewalls", "direction", "networks.updatePolicy"),
    ROUTER: _compute("regions", "routers", "network", "networks.updatePolicy"),
    NAT: Kind(
        "projects/{project}/regions/{region}/routers/{router}/nats/{name}",
        *("routers.update regionOperations.get", "routers.get", "routers.get routers.update regionOperations.get"),
    ),
    INSTANCE: _compute(
        "zones",
        "instances",
        "bootDisk.deviceName bootDisk.initializeParams.image bootDisk.initializeParams.type guestAccelerators "
        "networkInterfaces.nicType scheduling.preemptible scheduling.provisioningModel reservationAffinity "
        "bootDisk.kmsKeySelfLink metadataStartupScript",
        also_create="zones.get",
    ),
    DISK: replace(
        _compute("zones", "disks", "type diskEncryptionKey", also_create="disks.setLabels"),
        delete="disks.get disks.delete zoneOperations.get",
    ),
    PLACEMENT: _compute("regions", "resourcePolicies", "workloadPolicy"),
    TEMPLATE: _compute(
        "regions",
        "instanceTemplates",
        "machineType guestAccelerators disks networkInterfaces tags labels metadata scheduling reservationAffinity "
        "serviceAccount shieldedInstanceConfig metadataStartupScript",
    ),
    GROUP: _compute(
        "zones", "instanceGroupManagers", "baseInstanceName targetSizePolicies", "", "instanceGroups.create"
    ),
    REQUEST: Kind(
        "projects/{project}/zones/{zone}/instanceGroupManagers/{instanceGroupManager}/resizeRequests/{name}",
        create="instanceGroupManagers.update zoneOperations.get",
        read="instanceGroupManagers.get",
        delete="instanceGroupManagers.update zoneOperations.get",
        replaces=("resizeBy", "requestedRunDuration"),
    ),
    ACCOUNT: Kind(
        "projects/{project}/serviceAccounts/{accountId}@{project}.iam.gserviceaccount.com",
        *("serviceAccounts.create", "serviceAccounts.get", "serviceAccounts.delete"),
        prefix="iam",
        name_input="accountId",
    ),
    PROJECT_MEMBER: Kind(
        "projects/{project}/bindings/{role}/{member}",
        *("projects.setIamPolicy", "projects.getIamPolicy", "projects.getIamPolicy projects.setIamPolicy"),
        prefix="resourcemanager",
        name_input=None,
    ),
    BUCKET_MEMBER: Kind(
        "buckets/{bucket}/bindings/{role}/{member}",
        *("buckets.setIamPolicy", "buckets.getIamPolicy", "buckets.getIamPolicy buckets.setIamPolicy"),
        prefix="storage",
        name_input=None,
    ),
}

#: What changing each of an instance's inputs takes. The provider stops the instance for those that say so.
INSTANCE_UPDATES = {
    "metadata": "instances.setMetadata",
    "tags": "instances.setTags",
    "labels": "instances.setLabels",
    "scheduling": "instances.setScheduling",
    "bootDisk.initializeParams.size": "disks.resize",
    "machineType": "instances.stop instances.setMachineType instances.start",
    "serviceAccount": "instances.stop instances.setServiceAccount instances.start",
    "shieldedInstanceConfig": "instances.stop instances.updateShieldedInstanceConfig instances.start",
    "networkInterfaces.subnetwork": "instances.stop instances.updateNetworkInterface instances.start",
}

DISK_UPDATES = {"size": "disks.resize", "labels": "disks.setLabels"}

#: The provider takes a 404 on the delete of these for an error, and calls them so. For the rest it is a success.
MUST_EXIST_TO_DELETE = {INSTANCE: "instance", GROUP: "instance group manager"}

#: Types that a cluster's arguments may name and whose ids cannot be guessed.
_IRREGULAR = {
    "gcp:compute/image:Image": "projects/{project}/global/images/{name}",
    "gcp:kms/cryptoKey:CryptoKey": "{keyRing}/cryptoKeys/{name}",
    "gcp:kms/keyRing:KeyRing": "projects/{project}/locations/{location}/keyRings/{name}",
}


def guessed_id(type_: str, inputs: Mapping[str, object]) -> str:
    """For a type that is not listed here. It has the form of Google's ids."""
    kind = type_.rpartition(":")[2]
    usual = f"projects/{{project}}/{kind[0].lower()}{kind[1:]}s/{{name}}"
    return _IRREGULAR.get(type_, usual).format_map(defaultdict(str, inputs))
