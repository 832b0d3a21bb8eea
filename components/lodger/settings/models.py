"""The settings under `lodger:cluster`. The config reference and the JSON Schema are made from them."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field
from tzlocal.windows_tz import tz_win

from lodger.errors import near_miss
from lodger.settings.task import Buckets, Mirrors, Task
from lodger.settings.values import (
    AddressRange,
    AnyCase,
    Change,
    Count,
    Cpus,
    Duration,
    Id,
    Items,
    Line,
    Memory,
    Name,
    Port,
    Settings,
    Several,
    Text,
    check_host_port,
    matching,
    seconds_in,
    setting,
)

Cloud = Literal["azure", "gcp"]
CLOUD_NAMES: dict[Cloud, str] = {"azure": "Azure", "gcp": "GCP"}

#: These pool settings decide the pool's machine.
SIZE_KEYS = ("machine", "gpus", "tpu", "cpus", "memory_gb")
#: Only `lodger launch` acts on these top-level keys.
LAUNCH_KEYS = ("fallbacks",)
#: Only `lodger run` acts on these top-level keys.
RUN_KEYS = ("task", "buckets", "mirrors")

MAX_NODES = 1000
MAX_FALLBACKS = 50


class SizeLimit(NamedTuple):
    most: int
    #: This plural noun names the entries in a message.
    of: str
    on_gcp: int | None = None


FALLBACKS = SizeLimit(MAX_FALLBACKS, "items")
#: The reader's cap on a file's size bounds every other list and map.
SIZE_LIMITS = {
    # Azure takes 50 and GCP 64. A generated resource group has one tag of Lodger's, and GCP's provider adds a label.
    "tags": SizeLimit(49, "tags", on_gcp=63),
    # Azure takes so many in a network security group, and GCP in a firewall rule.
    "ssh.allow_from": SizeLimit(6000, "ranges", on_gcp=5000),
    # These go into each VM's metadata or into one firewall rule, whose size the clouds limit.
    "ssh.public_key": SizeLimit(1000, "keys"),
    "ssh.extra_keys": SizeLimit(50, "keys"),
    "ports": SizeLimit(1000, "ports or port ranges"),
    # Each entry of these becomes resources of its own.
    "pools": SizeLimit(200, "pools"),
    "pools.NAME.disks": SizeLimit(16, "data disks"),
    "identity.grants": SizeLimit(500, "grants"),
    # Each of these is compared with every machine type, for every fallback.
    "pools.NAME.gpus": SizeLimit(100, "alternatives"),
    "allowed_machines": SizeLimit(2000, "patterns"),
}

#: Azure's schedules know only Windows's names. The same list serves both clouds, whatever this computer has.
WINDOWS_ZONES: dict[str, str] = tz_win
_BY_LOWER_CASE = {name.lower(): name for name in WINDOWS_ZONES}
_SYSTEM_PATH = re.compile(
    r"/(home(/[^/]+)?|lost\+found|mnt|root|tmp|usr|var)?|/(boot|dev|etc|lib|lib64|proc|run|s?bin|sys)(/.*)?"
    r"|.*/\.(ssh|lodger)(/.*)?"
)


def cloud_named(name: str | None) -> Cloud | None:
    return next((cloud for cloud in CLOUD_NAMES if cloud == name), None)


def _a_minute_or_more(duration: int | str) -> int | str:
    if isinstance(duration, int):
        raise ValueError(f"needs a unit. Write {duration}m for minutes or {duration}h for hours.")
    if seconds_in(duration) < 60:
        raise ValueError(f"is {seconds_in(duration)} seconds, and the least is a minute. Write it like 30m or 72h.")
    return duration


def _time_of_day(value: object) -> str:
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", value.strip()) if isinstance(value, str) else None
    if not found:
        raise ValueError(f"'{value}' is not a time of day. Write it like \"19:00\", from 00:00 to 23:59.")
    return f"{int(found[1]):02}:{found[2]}"


def _time_zone(written: str) -> str:
    if written.lower() not in _BY_LOWER_CASE:
        hint = near_miss(written, WINDOWS_ZONES) or " Write it like Europe/Paris or America/New_York."
        raise ValueError(f"'{written}' is not a time zone.{hint}")
    return _BY_LOWER_CASE[written.lower()]


def _mount_path(written: str) -> str:
    path = PurePosixPath("/", written.lstrip("/"))
    if not written.startswith("/") or ".." in path.parts:
        raise ValueError(f"'{written}' is not a full path. Write it like /data.")
    if _SYSTEM_PATH.fullmatch(str(path)):
        raise ValueError(f"the node needs {path} for itself. Choose a new folder, like /data.")
    return str(path)


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a path, like /scratch.")
    return value


def _check_hops(hops: str) -> str:
    return ",".join(map(check_host_port, hops.split(",")))


def _merge_fast_tiers(tier: str) -> str:
    """SkyPilot's three fastest tiers give the same disk on both clouds."""
    return "high" if tier in ("ultra", "best") else tier


Limit = Annotated[Duration, AfterValidator(_a_minute_or_more)]
DiskTier = Annotated[AnyCase[Literal["low", "medium", "high", "ultra", "best"]], AfterValidator(_merge_fast_tiers)]
MountPath = Annotated[Line, BeforeValidator(_not_a_flag), AfterValidator(_mount_path)]
DiskName = Annotated[
    Line,
    matching(r"[a-z]([a-z0-9-]{0,18}[a-z0-9])?", "up to 20 lower-case letters, digits and hyphens, a letter first"),
]
PoolName = Annotated[
    Name, matching(r"[A-Za-z0-9][A-Za-z0-9_-]*", "letters, digits, hyphens and underscores for a pool's name")
]
UserName = Annotated[
    Line,
    matching(
        r"[A-Za-z_][A-Za-z0-9_.-]{0,31}", "up to 32 letters, digits, dots, hyphens or underscores, a letter first"
    ),
]
JumpHost = Annotated[
    Line,
    matching(r"\w[\w.@:\[\]-]*(,\w[\w.@:\[\]-]*)*", "[user@]host[:port], with commas between hops"),
    AfterValidator(_check_hops),
]


class AutoStop(Settings):
    idle: Limit | None = setting(
        None, "Stop a node that has had no job, login, busy process or pending upload for this long.", Change.IN_PLACE
    )
    after: Limit | None = setting(None, "Stop a node this long after each start, even if it is busy.", Change.IN_PLACE)
    at: Annotated[str, BeforeValidator(_time_of_day)] | None = setting(
        None, 'Stop the nodes every day at this time, such as `"19:00"`, even if they are busy.', Change.IN_PLACE
    )
    time_zone: Annotated[Line, AfterValidator(_time_zone)] = setting(
        "UTC", "The time zone of `at`, such as `Europe/Paris`.", Change.IN_PLACE
    )

    @property
    def rules(self) -> dict[str, str]:
        """Describes each rule that is set, by its key."""
        words = {
            "idle": f"when idle for {self.idle}",
            "after": f"{self.after} after each start",
            "at": f"daily at {self.at} {self.time_zone}",
        }
        return {key: text for key, text in words.items() if getattr(self, key)}


class Disk(Settings):
    # These are not assigned, since a type checker would take that for a default.
    gb: Annotated[
        Count,
        Field(gt=0),
        setting(
            ...,
            "The size in GB. It is required. The disk and its filesystem can grow in place, but cannot shrink.",
            Change.IN_PLACE,
        ),
    ]
    path: Annotated[MountPath, setting(..., "The path at which the disk is mounted. It is required.", Change.IN_PLACE)]
    tier: DiskTier = setting("medium", "The performance tier of the disk, as for `disk_tier`.", Change.REFUSED)
    keep: bool = setting(
        False,
        "Whether the disk survives `pulumi destroy`. The stack's next `pulumi up` then imports it again. Apply this "
        "setting in a separate `pulumi up`, before other changes.",
    )


class Ssh(Settings):
    user: UserName = setting(
        "ubuntu",
        "The user name that you log in with on every node. With OS Login, set it to your own OS Login user name.",
        Change.REPLACE,
    )
    public_key: Several[Text] = setting(
        (),
        "The SSH public keys that can log in, each as text or as a path relative to the project. It is required "
        "unless you use OS Login.",
        Change.REPLACE,
    )
    extra_keys: Several[Text] = setting(
        (), "Additional public keys for `user`, in the same form as `public_key`.", Change.IN_PLACE
    )
    private_key: Line | None = setting(None, "The path of the private key. Only the SSH client reads the file.")
    allow_from: Several[AddressRange] = setting(
        (),
        "The source IP ranges that can reach SSH and `ports`. Lodger opens them to no other address.",
        Change.IN_PLACE,
    )
    jump_host: JumpHost | None = setting(None, "An SSH jump host through which to reach the nodes.")
    proxy_command: Line | None = setting(None, "An OpenSSH `ProxyCommand` through which to reach the nodes.")


class Pool(Settings):
    count: Count = setting(
        1,
        "The number of nodes, or of TPUs. Lowering it deletes the highest-numbered ones. For InfiniBand VM sizes, see "
        "`close_placement`.",
        Change.IN_PLACE,
    )
    machine: Line | None = setting(
        None,
        "The Azure VM size or GCP machine type. By default, a new pool gets the cheapest that satisfies `gpus`, `cpus` "
        "and `memory_gb`, and a deployed pool keeps its machine while that satisfies them. If the cloud cannot resize "
        "the VM to the new type, the node is replaced and loses its boot disk.",
        Change.REBOOT,
    )
    gpus: Several[Line] = setting(
        (),
        "The GPUs of each node, by name as `NAME[:COUNT]` or by memory as `80GB+[:COUNT]`. If you give a list, Lodger "
        "uses the first that the cloud offers. A change takes effect by changing `machine`.",
        Change.REPLACE,
    )
    tpu: Line | None = setting(
        None,
        "On GCP, a TPU of generation v5p, v6e or TPU7x, such as `v6e-8`. A TPU with several hosts is a slice, and is "
        "replaced as a whole. Lodger never stops a TPU, so a change that reboots other nodes replaces it.",
        Change.REFUSED,
        on_gcp=Change.REPLACE,
    )
    attempt: Count = setting(
        1,
        "On GCP, raise this number to recreate a TPU or a flex-start pool, for example after a preemption.",
        Change.NOTHING,
        on_gcp=Change.REPLACE,
    )
    cpus: Cpus | None = setting(
        None,
        "The number of vCPUs: `8` for exactly eight, or `8+` for at least eight. A change takes effect by changing "
        "`machine`.",
        Change.REBOOT,
    )
    memory_gb: Memory | None = setting(
        None,
        "The memory in GB: `32` for exactly that, `32+` for at least that, or `4x` for 4 GB per vCPU. A change takes "
        "effect by changing `machine`.",
        Change.REBOOT,
    )
    spot: bool = setting(False, "Whether to use Spot VMs.", Change.REPLACE)
    on_eviction: AnyCase[Literal["delete", "stop"]] = setting(
        "stop",
        "What happens to a Spot VM when it is evicted. A stopped node keeps its disks, and `lodger start` restarts it. "
        "A TPU cannot stop, so it is deleted. Without this key, a deployed pool keeps its policy.",
        Change.REPLACE,
    )
    max_price: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = setting(
        None, "On Azure, the maximum price of a Spot VM, in US dollars per hour.", Change.REPLACE, on_gcp=Change.NOTHING
    )
    disk_gb: Count = setting(
        256,
        "The size of the boot disk in GB. GCP grows the disk in place, but a smaller size replaces the node and loses "
        "the disk. On GCP the default shrinks, to no less than 100, if that fits the cluster into the common SSD quota "
        "of 500 GB. Without this key, a deployed pool keeps its size.",
        Change.REPLACE,
        on_gcp=Change.IN_PLACE,
    )
    disk_tier: DiskTier = setting(
        "medium",
        "The performance tier of the boot disk. The machine family limits which disk types are available. `ultra` and "
        "`best` are read as `high`.",
        Change.REPLACE,
    )
    disks: dict[DiskName, Disk] = setting(
        dict,
        "The data disks, by name. Each node gets its own disk for each entry, and the disk survives when the node is "
        "replaced.",
    )
    scratch: MountPath | None = setting(
        None,
        "The path at which the machine's local NVMe disks are mounted as one filesystem. Stopping the node erases it.",
        Change.IN_PLACE,
    )
    image: Id | None = setting(
        None,
        "The OS image. On Azure, give `publisher:offer:sku:version` or an image ID. On GCP, give "
        "`projects/P/global/images/[family/]NAME`. The default is Ubuntu, with a driver that suits the GPU. A deployed "
        "pool keeps its Ubuntu image when the default changes.",
        Change.REPLACE,
    )
    image_plan: Annotated[Line, matching(r"[^:\s]+(:[^:\s]+){2}", "publisher:product:name")] | None = setting(
        None,
        "On Azure, the image's Marketplace purchase plan, as `publisher:product:name`.",
        Change.REPLACE,
        on_gcp=Change.NOTHING,
    )
    gpu_driver: AnyCase[Literal["auto", "install", "none", "signed"]] = setting(
        "auto",
        "How your own `image` gets its GPU driver. `install` installs the NVIDIA driver at first boot, and `none` "
        "installs nothing. `signed` declares that the image's driver loads under Secure Boot. `auto` assumes that the "
        "image has a driver.",
        Change.REPLACE,
    )
    accelerated_networking: bool | None = setting(
        None,
        "Whether to use accelerated networking on Azure, or gVNIC on GCP. By default, it is on wherever it is "
        "required or safe.",
        Change.REPLACE,
    )
    close_placement: bool | None = setting(
        None,
        "Whether to place the nodes physically close together. By default, it is on for a pool of two or more "
        "InfiniBand nodes, so scaling such a pool between one node and two replaces the first node.",
        Change.REPLACE,
    )
    reservation: Line | None = setting(
        None,
        "On GCP, the reservation to consume, as `NAME` or `projects/P/reservations/NAME`. A3 Ultra and A4 nodes are "
        "deleted when the reservation ends.",
        Change.NOTHING,
        on_gcp=Change.REPLACE,
    )
    task: Task = setting(Task, "Task settings for this pool's nodes. They are merged over the cluster's `task`.")


class Grant(Settings):
    role: Line = Field(description="The name or ID of the role.")
    scope: Id | None = setting(
        None,
        "Where the role applies. On Azure, give a resource ID, or the URL of a blob container or a container "
        "registry. On GCP, give `projects/P` or `gs://BUCKET`. The default is the cluster's resource group or "
        "project.",
    )


class Identity(Settings):
    existing: Id | None = setting(
        None,
        "An existing Azure managed identity (its resource ID, `NAME` or `GROUP/NAME`), or the email address of a GCP "
        "service account. By default, the stack creates one.",
        Change.IN_PLACE,
        on_gcp=Change.REBOOT,
    )
    grants: Items[Grant] = setting(
        (), "The roles to grant to the nodes. Each entry has a `role` and a `scope`.", Change.IN_PLACE
    )
    assign_roles: bool = setting(
        False,
        "Whether the stack creates the role assignments or IAM bindings itself. Otherwise, the commands that create "
        "them go into `admin_commands`.",
        Change.IN_PLACE,
    )


class Azure(Settings):
    resource_group: Id | None = setting(
        None,
        "The resource group to deploy into. Lodger never deletes a group that you name. By default, the stack creates "
        "its own group, which `lodger down` deletes once it is empty.",
        Change.REPLACE,
    )
    subnet: Id | None = setting(
        None,
        "An existing subnet, as its resource ID, `VNET/SUBNET` or `GROUP/VNET/SUBNET`. By default, the stack creates "
        "a virtual network.",
        Change.REPLACE,
    )
    route_table: Id | None = setting(
        None, "The resource ID of a route table to associate with the subnet that the stack creates.", Change.IN_PLACE
    )
    trusted_launch: bool = setting(False, "Whether to use Trusted Launch, with Secure Boot and a vTPM.", Change.REPLACE)
    encryption_at_host: bool = setting(
        False, "Whether to use encryption at host, which covers all disks and their caches.", Change.REPLACE
    )
    disk_encryption_set: Id | None = setting(
        None,
        "The disk encryption set whose key encrypts the boot and data disks, as its resource ID, `NAME` or "
        "`GROUP/NAME`.",
        Change.REPLACE,
    )


class FlexStart(Settings):
    run_duration: Duration = setting(
        "7d",
        "How long the nodes run once GCP has provisioned them, from `10m` to `7d`. A number without a unit means "
        "seconds.",
        Change.REPLACE,
    )
    attempt: Count = setting(
        1, "Raising this number does for all flex-start pools what a pool's `attempt` does.", Change.REPLACE
    )


class Gcp(Settings):
    project: Id | None = setting(None, "The project ID. The default is the value of `gcp:project`.", Change.REPLACE)
    subnet: Id | None = setting(
        None,
        "An existing subnet, as `projects/P/regions/R/subnetworks/NAME`, or as a name in the project of `network`. By "
        "default, the stack creates a VPC network.",
        Change.REPLACE,
    )
    network: Id | None = setting(
        None,
        "The VPC network that contains `subnet`, as `NAME` or `PROJECT/NAME`. On an existing subnet, `firewall: true` "
        "requires it.",
        Change.IN_PLACE,
    )
    iap: bool = setting(False, "Whether to reach the nodes through Identity-Aware Proxy.", Change.IN_PLACE)
    os_login: bool = setting(
        False, "Whether to log in with OS Login. Lodger then sends no SSH key to the nodes.", Change.REPLACE
    )
    shielded_vm: bool = setting(
        False, "Whether to use Shielded VM, with Secure Boot, a vTPM and integrity monitoring.", Change.REPLACE
    )
    kms_key: Id | None = setting(
        None,
        "The Cloud KMS key that encrypts the boot and data disks, as `projects/P/locations/L/keyRings/R/cryptoKeys/K`.",
        Change.REPLACE,
    )
    flex_start: FlexStart | None = setting(
        None, "Set this to queue GPU and TPU pools with Dynamic Workload Scheduler. It does not affect CPU pools."
    )


class ClusterSpec(Settings):
    """A cluster, in the shape of `lodger:cluster`. What is required is checked when it is planned."""

    name: Name | None = setting(
        None, "The prefix of the resource names. The default is the stack's name.", Change.REPLACE
    )
    unique_id: Name | None = setting(
        None,
        "Any text. It keeps the resource names from conflicting with those of another stack that has the same name.",
        Change.REPLACE,
    )
    cloud: AnyCase[Cloud] | None = setting(None, "The cloud to deploy to. It is required.", Change.REPLACE)
    region: AnyCase[Line] | None = setting(
        None, "The region to deploy to. It is required, unless a GCP zone implies it.", Change.REPLACE
    )
    zone: AnyCase[Name] | None = setting(
        None,
        "On Azure, the number of an availability zone. On GCP, the full name of a zone, by default the first "
        "of the region that sells the cluster's machines. Without this key, a deployed cluster keeps its zone.",
        Change.REPLACE,
    )
    tags: dict[Name, Text] = setting(
        dict, "The Azure tags or GCP labels to put on every resource that supports them.", Change.IN_PLACE
    )
    public_ips: AnyCase[Literal["all", "head", "none"]] = setting(
        "all", "Which nodes get a public IP address.", Change.IN_PLACE
    )
    egress: AnyCase[Literal["nat", "route", "none"]] | None = setting(
        None,
        "How nodes without a public IP address reach the internet. `route` means that you provide the route. The "
        "default is `nat` in a network that the stack creates, and `route` on an existing subnet or with a route "
        "table.",
        Change.IN_PLACE,
    )
    firewall: bool | None = setting(
        None,
        "Whether the stack creates a network security group or firewall rules. By default it does, except on an "
        "existing GCP subnet, where the commands that create the rules go into `admin_commands`.",
        Change.IN_PLACE,
    )
    ports: Several[Port] = setting((), "The TCP ports or port ranges to open to `ssh.allow_from`.", Change.IN_PLACE)
    ssh: Ssh = setting(Ssh, "The settings for logging in to the nodes.")
    protect: bool = setting(
        False,
        "Whether Pulumi refuses to delete or replace a node or a data disk. Apply it in a separate `pulumi up`, "
        "before other changes.",
    )
    auto_stop: AutoStop = setting(
        AutoStop, "The rules that stop nodes automatically, which ends their compute billing."
    )
    node_script: bool = setting(
        True,
        "Whether nodes get the node script. Data disks, `scratch`, extra keys, most automatic stops and the wind-up at "
        "an eviction or a shutdown require it.",
    )
    head: Name | None = setting(
        None,
        "The pool whose node 0 is the head node. The default is the only pool, or else the pool named `head`.",
        Change.IN_PLACE,
    )
    allowed_machines: Several[Line] = setting(
        (),
        "Patterns, such as `Standard_D*`, for the machine types that your organization's policy allows. A change "
        "takes effect by changing `machine`.",
        Change.REBOOT,
    )
    pools: dict[PoolName, Pool] = setting(
        dict, "The groups of identical nodes, by name. At least one pool is required."
    )
    identity: Identity | None = setting(
        None, "The managed identity or service account of the nodes. By default, they have none."
    )
    azure: Azure = setting(Azure, "The settings that apply only on Azure.")
    gcp: Gcp = setting(Gcp, "The settings that apply only on GCP.")
    fallbacks: Several[dict[str, Any]] | None = setting(
        None,
        "The alternatives that `lodger launch` tries when there is no capacity. Each is an override that is merged "
        "over the cluster. The default is the region's other zones, and `[]` turns fallbacks off. `pulumi up` ignores "
        "this setting.",
    )
    task: Task = setting(Task, "The work that `lodger run` does on the nodes.")
    buckets: Buckets = setting(Buckets, "How the nodes access the buckets in `task.mounts`.")
    mirrors: Mirrors = setting(Mirrors, "Where the nodes download `task.tools` and rclone from.")
