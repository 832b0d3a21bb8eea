"""The settings under `lodger:cluster`. The config reference and the JSON Schema are made from these."""

from typing import Annotated, Any, Literal

from pydantic import Field

from lodger.spec.auto_stop import AutoStop
from lodger.spec.base import Change, Settings, setting
from lodger.spec.buckets import Buckets
from lodger.spec.disks import Disk, DiskName, DiskTier, MountPath
from lodger.spec.task import Mirrors, Task
from lodger.spec.values import (
    AddressRange,
    AnyCase,
    Count,
    Cpus,
    Duration,
    Id,
    Items,
    Line,
    Memory,
    Name,
    Port,
    Several,
    Text,
    matching,
)

Cloud = Literal["azure", "gcp"]
CLOUD_NAMES: dict[Cloud, str] = {"azure": "Azure", "gcp": "GCP"}

MAX_NODES = 1000
MAX_FALLBACKS = 50
#: More than fit into the 256 KiB that GCP allows a metadata value.
MAX_KEYS = 3000
#: The pool settings that decide its machine.
SIZE_KEYS = ("machine", "gpus", "tpu", "cpus", "memory_gb")
#: The top-level keys that only `lodger launch` acts on.
LAUNCH_KEYS = ("fallbacks", "first_choice")
#: The top-level keys that only `lodger run` acts on.
RUN_KEYS = ("task", "buckets", "mirrors")

PoolName = Annotated[
    Name, matching(r"[A-Za-z0-9][A-Za-z0-9_-]*", "letters, digits, hyphens and underscores for a pool's name")
]
UserName = Annotated[
    Line,
    matching(
        r"[A-Za-z_][A-Za-z0-9_.-]{0,31}",
        "up to 32 letters, digits, dots, hyphens or underscores, a letter first",
    ),
]
JumpHost = Annotated[
    Line, matching(r"\w[\w.@:\[\]-]*(,\w[\w.@:\[\]-]*)*", "[user@]host[:port], with commas between hops")
]


def cloud_named(name: str | None) -> Cloud | None:
    return next((cloud for cloud in CLOUD_NAMES if cloud == name), None)


class Ssh(Settings):
    user: UserName = setting("ubuntu", "The login on every node. With OS Login, your own.", Change.REPLACE)
    public_key: Several[Text] = setting(
        (), "Keys as text, or paths relative to the project. Required, except with OS Login.", Change.REPLACE
    )
    extra_keys: Several[Text] = setting((), "More keys for `user`, written like `public_key`.", Change.IN_PLACE)
    private_key: Line | None = setting(None, "The path of the private key. Only the SSH client reads it.")
    allow_from: Several[AddressRange] = setting(
        (), "The only address ranges to which SSH and `ports` are opened.", Change.IN_PLACE
    )
    jump_host: JumpHost | None = setting(None, "Reach the nodes through this SSH host.")
    proxy_command: Line | None = setting(None, "Reach the nodes through this OpenSSH `ProxyCommand`.")


class Pool(Settings):
    count: Count = setting(
        1,
        "How many nodes, or how many TPUs. Lowering it deletes the last ones. "
        "For InfiniBand sizes, see `close_placement`.",
        Change.IN_PLACE,
    )
    machine: Line | None = setting(
        None,
        "The VM size or machine type. Omitted: the smallest that fits `gpus`, `cpus` and `memory_gb`. "
        "A change that the cloud cannot make in place loses the disk.",
        Change.REBOOT,
    )
    gpus: Several[Line] = setting(
        (),
        "`NAME[:COUNT]`, or by memory `80GB+[:COUNT]`. Of a list, the first that the cloud sells. "
        "Acts through `machine`.",
        Change.REPLACE,
    )
    tpu: Line | None = setting(
        None,
        "GCP: a TPU of generation v5p, v6e or TPU7x, like `v6e-8`. One with several hosts is a slice, which is "
        "replaced whole. A TPU is never stopped, so a change that reboots other nodes replaces it.",
        Change.REFUSED,
        on_gcp=Change.REPLACE,
    )
    attempt: Count = setting(
        1,
        "GCP: raise it to make a TPU or a flex-start pool anew, as after a preemption.",
        Change.NOTHING,
        on_gcp=Change.REPLACE,
    )
    cpus: Cpus | None = setting(None, "vCPUs: `8` or `8+`. Acts through `machine`.", Change.REBOOT)
    memory_gb: Memory | None = setting(
        None, "Memory: `32`, `32+`, or `4x` per vCPU. Acts through `machine`.", Change.REBOOT
    )
    spot: bool = setting(False, "Use spot capacity.", Change.REPLACE)
    on_eviction: AnyCase[Literal["delete", "stop"]] = setting(
        "delete",
        "What becomes of an evicted spot node. A stopped one keeps its disks, and `lodger start` brings it back.",
        Change.REPLACE,
    )
    max_price: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = setting(
        None,
        "Azure: the most that a spot node may cost, in US dollars an hour.",
        Change.REPLACE,
        on_gcp=Change.NOTHING,
    )
    disk_gb: Count = setting(
        256,
        "The size of the boot disk. GCP grows it in place; a smaller size loses the disk.",
        Change.REPLACE,
        on_gcp=Change.IN_PLACE,
    )
    disk_tier: AnyCase[DiskTier] = setting(
        "medium", "The speed of the boot disk, as far as the machine's family allows.", Change.REPLACE
    )
    disks: dict[DiskName, Disk] = setting(dict, "Data disks, by name. Each node gets one of each, which outlives it.")
    scratch: MountPath | None = setting(
        None,
        "Where the machine's local NVMe disks are mounted, as one filesystem. A stop erases it.",
        Change.IN_PLACE,
    )
    image: Id | None = setting(
        None,
        "Azure: `publisher:offer:sku:version` or an image id. GCP: `projects/P/global/images/[family/]NAME`. "
        "Omitted: Ubuntu, with a driver that suits the GPU.",
        Change.REPLACE,
    )
    image_plan: Annotated[Line, matching(r"[^:\s]+(:[^:\s]+){2}", "publisher:product:name")] | None = setting(
        None,
        "Azure: the image's purchase plan, as `publisher:product:name`.",
        Change.REPLACE,
        on_gcp=Change.NOTHING,
    )
    gpu_driver: AnyCase[Literal["auto", "install", "none", "signed"]] = setting(
        "auto",
        "For your own `image`: `install` adds NVIDIA's driver at first boot, `none` adds nothing, and `signed` "
        "states that the image's driver loads under Secure Boot. `auto` trusts the image to have one.",
        Change.REPLACE,
    )
    accelerated_networking: bool | None = setting(
        None,
        "Azure's accelerated networking or GCP's gVNIC. Omitted: on where it is needed or safe.",
        Change.REPLACE,
    )
    close_placement: bool | None = setting(
        None,
        "Place the nodes close together. Omitted: on for two or more InfiniBand nodes, so that going between one "
        "node and two replaces the first.",
        Change.REPLACE,
    )
    reservation: Line | None = setting(
        None,
        "GCP: the reservation to use, as `NAME` or `projects/P/reservations/NAME`. "
        "A3 Ultra and A4 nodes are deleted when it ends.",
        Change.NOTHING,
        on_gcp=Change.REPLACE,
    )
    task: Task = setting(Task, "Merged over the cluster's `task`, for this pool's nodes.")


class Grant(Settings):
    role: Line = Field(description="A role's name or id.")
    scope: Id | None = setting(
        None,
        "Azure: a resource id, or the URL of a container or a registry. GCP: `projects/P` or `gs://BUCKET`. "
        "Omitted: the cluster's group or project.",
    )


class Identity(Settings):
    existing: Id | None = setting(
        None,
        "A managed identity (its id, `NAME` or `GROUP/NAME`) or a service account's email. "
        "Omitted: the stack makes one.",
        Change.IN_PLACE,
        on_gcp=Change.REBOOT,
    )
    grants: Items[Grant] = setting((), "What the nodes may do: each a `role` and a `scope`.", Change.IN_PLACE)
    assign_roles: bool = setting(
        False, "Declare the grants in the stack. Otherwise they go into `admin_commands`.", Change.IN_PLACE
    )


class Azure(Settings):
    resource_group: Id | None = setting(
        None,
        "The group to work in, which is never deleted. Omitted: one that goes with the stack.",
        Change.REPLACE,
    )
    subnet: Id | None = setting(
        None,
        "An existing subnet: its id, `VNET/SUBNET` or `GROUP/VNET/SUBNET`. Omitted: the stack makes a network.",
        Change.REPLACE,
    )
    route_table: Id | None = setting(None, "The id of a route table for the stack's own subnet.", Change.IN_PLACE)
    trusted_launch: bool = setting(False, "Turn on Trusted Launch, with Secure Boot and a vTPM.", Change.REPLACE)
    encryption_at_host: bool = setting(False, "Encrypt all disks and their caches on the host.", Change.REPLACE)
    disk_encryption_set: Id | None = setting(
        None, "Encrypt boot and data disks with this set's key: its id, `NAME` or `GROUP/NAME`.", Change.REPLACE
    )


class FlexStart(Settings):
    run_duration: Duration = setting(
        "7d", "How long granted nodes run: from `10m` to `7d`, or seconds.", Change.REPLACE
    )
    attempt: Count = setting(1, "Raise it to queue again after a run has ended.", Change.REPLACE)


class Gcp(Settings):
    project: Id | None = setting(None, "The project's id. Omitted: `gcp:project`.", Change.REPLACE)
    subnet: Id | None = setting(
        None,
        "An existing subnet: `projects/P/regions/R/subnetworks/NAME`, or a name in the project of `network`. "
        "Omitted: the stack makes a network.",
        Change.REPLACE,
    )
    network: Id | None = setting(
        None,
        "The network of `subnet`, as `NAME` or `PROJECT/NAME`. Needed for `firewall: true`.",
        Change.IN_PLACE,
    )
    iap: bool = setting(False, "Reach the nodes through Identity-Aware Proxy.", Change.IN_PLACE)
    os_login: bool = setting(False, "Log in with OS Login. No key is sent.", Change.REPLACE)
    shielded_vm: bool = setting(False, "Turn on Secure Boot, the vTPM and integrity monitoring.", Change.REPLACE)
    kms_key: Id | None = setting(
        None, "Encrypt boot and data disks with `projects/P/locations/L/keyRings/R/cryptoKeys/K`.", Change.REPLACE
    )
    flex_start: FlexStart | None = setting(
        None, "Queue GPU and TPU pools with Dynamic Workload Scheduler. CPU pools are not affected."
    )


class ClusterSpec(Settings):
    """A cluster, in the shape of `lodger:cluster`. What is required is checked when it is planned."""

    name: Name | None = setting(None, "The prefix of resource names. Omitted: the stack's name.", Change.REPLACE)
    unique_id: Name | None = setting(
        None,
        "Any text. It keeps resource names from conflicting with those of another stack of the same name.",
        Change.REPLACE,
    )
    cloud: AnyCase[Cloud] | None = setting(None, "The cloud. Required.", Change.REPLACE)
    region: AnyCase[Line] | None = setting(None, "The region. Required, unless a GCP zone implies it.", Change.REPLACE)
    zone: AnyCase[Name] | None = setting(
        None, "Azure: a number. GCP: a full name; omitted, the region's first zone.", Change.REPLACE
    )
    tags: dict[Name, Text] = setting(dict, "Tags or labels for every resource that takes them.", Change.IN_PLACE)
    public_ips: AnyCase[Literal["all", "head", "none"]] = setting(
        "all", "Which nodes get a public address.", Change.IN_PLACE
    )
    egress: AnyCase[Literal["nat", "route", "none"]] | None = setting(
        None,
        "The way out for nodes without a public address. Omitted: `nat` in the stack's own network, and "
        "`route`, your own, on an existing subnet or with a route table.",
        Change.IN_PLACE,
    )
    firewall: bool | None = setting(
        None,
        "Declare a security group or firewall rules. Omitted: yes, except on an existing GCP subnet, "
        "where the rules go into `admin_commands`.",
        Change.IN_PLACE,
    )
    ports: Several[Port] = setting((), "TCP ports or ranges to open to `ssh.allow_from`.", Change.IN_PLACE)
    ssh: Ssh = setting(Ssh, "How you log in.")
    protect: bool = setting(
        False, "Pulumi refuses to delete or replace a node or a data disk. Apply it with an `up` of its own."
    )
    auto_stop: AutoStop = setting(AutoStop, "Ends compute billing by itself.")
    node_script: bool = setting(
        True, "Give new nodes the script that disks, scratch, extra keys and most automatic stops need."
    )
    head: Name | None = setting(
        None,
        "The pool whose node 0 is the head. Omitted: the only pool, or the one called `head`.",
        Change.IN_PLACE,
    )
    allowed_machines: Several[Line] = setting(
        (),
        "Patterns, like `Standard_D*`, of the machines that your policy allows. Acts through `machine`.",
        Change.REBOOT,
    )
    pools: dict[PoolName, Pool] = setting(dict, "Groups of like nodes, by name. At least one is required.")
    identity: Identity | None = setting(None, "The nodes' cloud identity. Omitted: they have none.")
    azure: Azure = setting(Azure, "Settings for Azure.")
    gcp: Gcp = setting(Gcp, "Settings for GCP.")
    fallbacks: Several[dict[str, Any]] | None = setting(
        None,
        f"Where `lodger launch` goes when there is no capacity: up to {MAX_FALLBACKS} overrides, each merged over the "
        "cluster. Omitted: the region's other zones. `[]` stays here. `pulumi up` ignores it.",
    )
    first_choice: dict[str, Any] | None = setting(
        None,
        "Written by `lodger launch` while the file holds a fallback: the override that gives back what you wrote. "
        "`pulumi up` ignores it.",
    )
    task: Task = setting(Task, "What `lodger run` does.")
    buckets: Buckets = setting(Buckets, "How the nodes reach the buckets in `task.mounts`.")
    mirrors: Mirrors = setting(Mirrors, "From where the nodes download `task.tools` and rclone.")
