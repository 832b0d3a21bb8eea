"""What a project refuses of a write: its machines, images, TPUs, policies and quotas."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import NamedTuple

from lodger.sandbox.conditions import Conditions
from lodger.sandbox.gcp import kinds
from lodger.sandbox.store import Properties, Record, dig

_ARM = ("a4x-", "c4a-", "n4a-", "t2a-")
_BUILT_IN_GPUS = ("a2-", "a3-", "a4-", "a4x-", "g2-", "g4-")
_SCSI = ("a2-", "c2-", "c2d-", "custom-", "e2-", "f1-", "g1-", "g2-", "m1-", "m2-", "n1-", "n2-", "n2d-", "t2d-")
_ALWAYS_LOCAL_SSD = ("a2-ultragpu-", "a3-", "a4-", "a4x-", "z3-")
# By the start of a machine type. The first that fits counts.
_GPU_MODELS = {
    "g2-": "L4", "g4-": "RTX_PRO_6000", "a2-ultragpu-": "A100_80GB", "a2-": "A100", "a3-megagpu-": "H100_MEGA",
    "a3-ultragpu-": "H200", "a3-": "H100", "a4-": "B200", "a4x-": "GB200",
}  # fmt: skip
_SEVERAL_GPUS = {"g2": {24: 2, 48: 4, 96: 8}, "g4": {96: 2, 192: 4, 384: 8}}


def is_arm(machine_type: str) -> bool:
    return machine_type.startswith(_ARM)


def cpus(machine_type: str) -> int:
    """A shared core counts as one."""
    found = re.search(r"-(\d+)(-|$)", machine_type)
    return int(found[1]) if found else 1


def gpus(machine_type: str, attached: Sequence[Properties]) -> tuple[str, int]:
    """The model as a quota names it, and the count."""
    if attached:
        return f"NVIDIA_{attached[0]['type'].rpartition('-')[2].upper()}", attached[0]["count"]
    model = next((model for start, model in _GPU_MODELS.items() if machine_type.startswith(start)), None)
    if model is None:
        return "", 0
    found = re.search(r"-(\d+)g", machine_type)
    return f"NVIDIA_{model}", int(found[1]) if found else _SEVERAL_GPUS.get(machine_type[:2], {}).get(
        cpus(machine_type), 1
    )


def has_built_in_gpus(machine_type: str) -> bool:
    return machine_type.startswith(_BUILT_IN_GPUS)


def has_local_ssd(machine_type: str) -> bool:
    return not machine_type.endswith("-nolssd") and (
        machine_type.startswith(_ALWAYS_LOCAL_SSD) or "lssd" in machine_type
    )


def can_resize(old: str, new: str) -> bool:
    """An instance keeps its processor architecture and its disk interface, and neither gains nor loses GPUs."""
    return all(old.startswith(series) == new.startswith(series) for series in (_ARM, _SCSI, _BUILT_IN_GPUS))


_PUBLIC = re.compile(
    r"projects/((almalinux|centos|cos|debian|fedora-coreos|rhel|rocky-linux(-accelerator)?|suse|ubuntu-os(-pro)?)-cloud"
    r"|cloud-hpc-image-public|deeplearning-platform-release|ml-images|ubuntu-os-accelerator-images)/"
)


def is_private(written: str) -> bool:
    return "projects/" in written and not _PUBLIC.search(written)


def size_gb(written: str) -> int:
    return 50 if kinds.project_of(written) in ("deeplearning-platform-release", "ml-images") else 10


def architecture(written: str) -> str | None:
    """A private image need not state one."""
    return "ARM64" if re.search("arm64|aarch64", written) else None if is_private(written) else "X86_64"


def resolve(written: str) -> str:
    """The link that a disk reports. The name of an Ubuntu image has a code name where its family's has "lts"."""
    place, is_family, family = kinds.path_of(written).partition("family/")
    return kinds.LINK + place + (f"{family.replace('-lts', '-noble')}-v20260422" if is_family else "")


def provider_matches(link: str, written: str) -> bool:
    """The provider guesses from the two names: `DiskImageDiffSuppress` in its resource_compute_disk.go."""
    place, is_family, family = kinds.path_of(written).partition("family/")
    if not is_family or not link.startswith(kinds.LINK + place):
        return kinds.path_of(link) == kinds.path_of(written)
    image = link.rpartition("/")[2]
    ending = "-arm64" if "-arm64" in image else "-amd64"
    if family.removesuffix(ending) in image:
        return (ending in image) == family.endswith(ending)
    ubuntu = re.fullmatch(r"(ubuntu-(?:minimal-)?\d+)-[a-z]+(-a[rm][md]64)?-v\d+", image)
    return ubuntu is not None and family == f"{ubuntu[1]}-lts{ubuntu[2] or ''}"


def tpu_chips(machine_type: str) -> int:
    found = re.fullmatch(r"(?:ct\d|tpu)\w+-\w+-(\d)t", machine_type)
    return int(found[1]) if found else 0


def broken_node_rule(node: Properties) -> str | None:
    """`node` is the inputs of an instance or a template."""
    machine = node["machineType"]
    if not tpu_chips(machine):
        return None
    disk = dig(node, "bootDisk.initializeParams.type") or dig(node, "disks.diskType")
    return _first_broken(
        {
            "TERMINATE on host maintenance": dig(node, "scheduling.onHostMaintenance") == "TERMINATE",
            "a gVNIC network card": dig(node, "networkInterfaces.nicType") == "GVNIC",
            "another type of boot disk": disk
            == ("pd-balanced" if machine.startswith("ct5p") else "hyperdisk-balanced"),
            "no placement policy": not node.get("resourcePolicies"),
        }
    )


def broken_group_rule(group: Properties, template: Properties, policy: Properties | None) -> str | None:
    scheduling = template.get("scheduling") or {}
    is_spot = scheduling.get("provisioningModel") == "SPOT"
    rules = {"spot VMs that stop when preempted": not is_spot or scheduling.get("instanceTerminationAction") == "STOP"}
    if policy:
        topology = dig(policy, "workloadPolicy.acceleratorTopology") or "0"
        asked_for = group.get("targetSize", 0) * tpu_chips(template["machineType"])
        rules |= {
            "a HIGH_THROUGHPUT workload policy": dig(policy, "workloadPolicy.type") == "HIGH_THROUGHPUT",
            "bulk mode": dig(group, "targetSizePolicies.mode") == "BULK",
            "as many chips as its topology": asked_for == prod(map(int, topology.split("x"))),
            "no repairs": dig(group, "instanceLifecyclePolicy.defaultActionOnFailure") == "DO_NOTHING",
            "automatic restart": is_spot or bool(scheduling.get("automaticRestart", True)),
        }
    return _first_broken(rules)


def _first_broken(rules: dict[str, bool]) -> str | None:
    return next((rule for rule, is_met in rules.items() if not is_met), None)


PROJECT_NUMBER = "123456789012"
_BOOLEAN = {"compute.requireOsLogin": "require-os-login", "compute.requireShieldedVm": "require-shielded-vm"}


def _values(conditions: Conditions, kind: str) -> list[str]:
    return [policy.partition(":")[2] for policy in conditions.policies if policy.partition(":")[0] == kind]


def trusted_image_projects(conditions: Conditions) -> list[str] | None:
    """None where any is trusted."""
    given = _values(conditions, "trusted-images")
    return [f"projects/{each}" for each in given if each] if given else None


def is_off(conditions: Conditions, service: str) -> bool:
    """`service` is a host's first label, like compute, which is also what a bare `api-off` means."""
    return service in (each.partition(".")[0] or "compute" for each in _values(conditions, "api-off"))


def off_message(service: str, project: str) -> str:
    return f"{service}.googleapis.com has not been used in project {project} before or it is disabled."


def effective(conditions: Conditions, constraint: str) -> Properties:
    name = constraint.removeprefix("constraints/")
    if name in _BOOLEAN:
        return {"booleanPolicy": {"enforced": True} if _BOOLEAN[name] in conditions.policies else {}}
    allowed = {
        "compute.vmExternalIpAccess": [] if "no-public-ip" in conditions.policies else None,
        "compute.trustedImageProjects": trusted_image_projects(conditions),
    }.get(name)
    return {
        "listPolicy": {"allowedValues": allowed} if allowed else {"allValues": "ALLOW" if allowed is None else "DENY"}
    }


#: The limit of a quota that `--quota` does not name.
OUT_OF_REACH = 10**9
#: The dimension of each quota that only Cloud Quotas lists.
FAMILY_DIMENSIONS = {
    "CPUS_PER_VM_FAMILY": "vm_family",
    "GPUS_PER_GPU_FAMILY": "gpu_family",
    "TPUS_PER_TPU_FAMILY": "tpu_family",
}

_CPUS = ["CPUS", *(f"{series}_CPUS" for series in ["N2", "N2D", "C2", "C2D", "C3", "T2A", "T2D", "M1", "M2", "M3"])]
_GPUS = [f"NVIDIA_{model}_GPUS" for model in ["T4", "P4", "V100", "L4", "A100", "A100_80GB"]]
_PREEMPTIBLE = [f"PREEMPTIBLE_{metric}" for metric in ("CPUS", *_GPUS, "NVIDIA_H100_GPUS")]
_DISKS = {"pd-standard": "DISKS_TOTAL_GB", "pd-balanced": "SSD_TOTAL_GB", "pd-ssd": "SSD_TOTAL_GB"}
_REGIONAL = [
    *_CPUS,
    *_GPUS,
    *_PREEMPTIBLE,
    "DISKS_TOTAL_GB",
    "SSD_TOTAL_GB",
    "HDB_TOTAL_GB",
    "IN_USE_ADDRESSES",
    "INSTANCES",
]
_COUNTED = {
    kinds.NETWORK: "NETWORKS",
    kinds.SUBNET: "SUBNETWORKS",
    kinds.FIREWALL: "FIREWALLS",
    kinds.ROUTER: "ROUTERS",
}
_IN_SOME_PROJECTS = ("CPUS_ALL_REGIONS", "GPUS_ALL_REGIONS")


class Quota(NamedTuple):
    metric: str
    region: str | None = None
    family: str | None = None


def limit(conditions: Conditions, metric: str, *, has_fault: bool = False) -> int:
    """`has_fault` leaves no vCPUs, GPUs or TPUs."""
    if has_fault and "PUS" in metric:
        return 0
    given = conditions.limit(metric)
    return given if given is not None else 0 if metric.startswith("PREEMPTIBLE_") else OUT_OF_REACH


def listed(conditions: Conditions, records: Iterable[Record], region: str | None, has_fault: bool) -> list[Properties]:
    """The quotas of a region, or of the project, as Compute Engine lists them."""
    optional = [metric for metric in _IN_SOME_PROJECTS if conditions.limit(metric) is not None]
    used = usage(conditions, records)
    return [
        {"metric": each, "limit": limit(conditions, each, has_fault=has_fault), "usage": used[Quota(each, region)]}
        for each in (_REGIONAL if region else [*_COUNTED.values(), *optional])
    ]


def exceeded(conditions: Conditions, records: Iterable[Record], wanted: Record) -> str | None:
    """The message of the operation that fails, if `wanted` would take more than is left."""
    project = [each for each in records if each.id.startswith(f"projects/{kinds.project_of(wanted.id)}/")]
    before = usage(conditions, project)
    for quota, amount in usage(conditions, [*(each for each in project if each.key != wanted.key), wanted]).items():
        if amount > max(before[quota], most := limit(conditions, quota.metric)):
            place = f"in region {quota.region}" if quota.region else "globally"
            return f"Quota '{quota.metric}' exceeded.  Limit: {most:.1f} {place}."
    return None


def usage(conditions: Conditions, records: Iterable[Record]) -> Counter[Quota]:
    used = Counter[Quota]()
    for record in records:
        for quota, amount in _taken(conditions, record):
            used[quota] += amount
    return used


def _taken(conditions: Conditions, record: Record) -> Iterator[tuple[Quota, int]]:
    inputs = record.inputs
    if record.type in _COUNTED:
        yield Quota(_COUNTED[record.type]), 1
    if record.type not in (kinds.DISK, kinds.INSTANCE) or not inputs:
        return
    region = record.id.split("/")[3].rpartition("-")[0]
    # A data disk, an instance's boot disk, or that of a template.
    disk = inputs if record.type == kinds.DISK else dig(inputs, "bootDisk.initializeParams") or inputs["disks"][0]
    metric = _DISKS.get(disk.get("type") or disk.get("diskType") or "pd-standard", "HDB_TOTAL_GB")
    yield Quota(metric, region), disk.get("size") or disk.get("diskSizeGb") or 0
    if record.type == kinds.DISK:
        return
    yield Quota("INSTANCES", region), 1
    if record.state.get("currentStatus") == "TERMINATED":
        return
    if dig(inputs, "networkInterfaces.accessConfigs"):
        yield Quota("IN_USE_ADDRESSES", region), 1
    if dig(inputs, "reservationAffinity.type") != "SPECIFIC_RESERVATION":
        yield from _processors(conditions, inputs, region)


def _processors(conditions: Conditions, inputs: Properties, region: str) -> Iterator[tuple[Quota, int]]:
    machine = inputs["machineType"]
    may_be_preempted = dig(inputs, "scheduling.provisioningModel") in ("SPOT", "FLEX_START")

    def charged(preemptible: str, standard: Quota) -> Quota:
        return Quota(preemptible, region) if may_be_preempted and conditions.limit(preemptible) else standard

    if chips := tpu_chips(machine):
        if not may_be_preempted:
            yield Quota("TPUS_PER_TPU_FAMILY", region, machine.partition("-")[0].upper()), chips
        return
    if not has_built_in_gpus(machine):
        series = machine.partition("-")[0].upper()
        metric = "CPUS" if series in ("N1", "E2", "F1", "G1", "CUSTOM") else f"{series}_CPUS"
        standard = Quota(metric, region) if metric in _CPUS else Quota("CPUS_PER_VM_FAMILY", region, series)
        for quota in (charged("PREEMPTIBLE_CPUS", standard), Quota("CPUS_ALL_REGIONS")):
            yield quota, cpus(machine)
    model, count = gpus(machine, inputs.get("guestAccelerators") or ())
    if count:
        metric = f"{model}_GPUS"
        standard = Quota(metric, region) if metric in _GPUS else Quota("GPUS_PER_GPU_FAMILY", region, model)
        for quota in (charged(f"PREEMPTIBLE_{metric}", standard), Quota("GPUS_ALL_REGIONS")):
            yield quota, count
