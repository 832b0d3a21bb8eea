"""How settings become a plan on GCP, and GCP's part of that plan in words."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from lodger.errors import Topic
from lodger.gcp import ids
from lodger.gcp.catalog.checks import check as check
from lodger.gcp.catalog.machine_setup import default_image as default_image
from lodger.gcp.catalog.machine_setup import image_line as image_line
from lodger.gcp.catalog.machine_setup import lacks_nvcc as lacks_nvcc
from lodger.gcp.catalog.machines import REGIONS as REGIONS
from lodger.gcp.catalog.machines import default_zone, traits
from lodger.gcp.catalog.machines import zones as zones
from lodger.gcp.catalog.machines import zones_selling as zones_selling
from lodger.gcp.catalog.quotas import OF_NETWORKS, disk_metric
from lodger.gcp.catalog.quotas import with_boot_disks as with_boot_disks
from lodger.gcp.catalog.tpus import GENERATIONS, tpu_host
from lodger.gcp.deployed.state import existing as existing
from lodger.gcp.ids import region_of as region_of
from lodger.gcp.resources.identity import group_grant_lines, key_grant_lines
from lodger.model import plan as wording
from lodger.model.catalog import Machine
from lodger.model.clouds import ConfigReader
from lodger.model.plan import Networking, Plan, PoolKind, PoolPlan
from lodger.settings.findings import Findings
from lodger.settings.models import ClusterSpec

# The provider prints the message of a failed operation, and drops its code.
_PATTERNS = {
    Topic.CAPACITY: r"does not have enough resources available|is currently unavailable in the \S+ zone",
    Topic.QUOTA: rf"Quota '(?!(?:{'|'.join(OF_NETWORKS.values())})')\w+' exceeded",
    Topic.NOT_SOLD: r"Machine type with name '[^']+' does not exist in zone"
    r"|The resource '[^']+/(acceleratorTypes|machineTypes|zones)/[^'/]+' was not found|'\. Unknown zone\.",
}


def shortage_in(error: str) -> Topic | None:
    return next((each for each, pattern in _PATTERNS.items() if re.search(pattern, error)), None)


def held_for(error: str) -> None:
    """GCP holds nothing of a VM that it has refused."""


PROVIDER_KEYS: Mapping[str, tuple[str, ...]] = {"gcp:project": ("gcp", "project")}
STOPS_BY_IDENTITY = False


def location(spec: ClusterSpec, findings: Findings) -> tuple[str, str | None]:
    if spec.region is None and spec.zone is None and not findings.is_unreadable(("zone",)):
        findings.missing(("region",), "is required", "us-central1")
    region, zone = spec.region or "", spec.zone
    if region and not re.fullmatch(ids.REGION, region):
        fix = "Put it under zone." if region_of(region) else "Write it like us-central1."
        findings.error(("region",), f"'{region}' is not a GCP region. {fix}")
    if zone is None:
        return region, default_zone(region)
    if not (parts := re.fullmatch(rf"({ids.REGION})-[a-z][a-z0-9]*", zone)):
        findings.error(("zone",), f"'{zone}' is not a full zone name. Write it like {region or 'us-central1'}-b.")
        return region, zone
    if region and region != parts[1]:
        findings.error(("zone",), f"lies outside {findings.where(('region',))}, which is {region}. Change one.")
    return parts[1], zone


def tpu_hosts() -> Sequence[Machine]:
    return [tpu_host(None, name) for generation in GENERATIONS for name, _, _ in generation.hosts.values()]


def networking(spec: ClusterSpec) -> Networking:
    is_own = spec.gcp.subnet is None
    # Firewall rules belong to the network, which on an existing subnet is someone else's.
    return Networking(
        is_own, has_route=not is_own, firewall_by_default=is_own, tunnel_key="gcp.iap", uses_tunnel=spec.gcp.iap
    )


def account_config(plan: Plan, config: ConfigReader) -> tuple[dict[str, str], list[str]]:
    """`up` requires the project to be in the config."""
    return {}, []


def needs_key(spec: ClusterSpec) -> bool:
    return not spec.gcp.os_login


def key_problem(key_type: str) -> str | None:
    return None


def pool_kind(spec: ClusterSpec, machine: Machine) -> PoolKind:
    if spec.gcp.flex_start is not None and (machine.accelerator or machine.tpu):
        return PoolKind.QUEUED
    return PoolKind.SLICE if machine.tpu and machine.tpu.hosts > 1 else PoolKind.VMS


def place(plan: Plan) -> str:
    return plan.zone or plan.region


def quota(pool: PoolPlan) -> str:
    machine = pool.machine
    kind = "preemptible " if pool.settings.spot or pool.is_flex_start else ""
    if machine.tpu:
        chips = machine.tpu.chips_per_host * pool.count
        return f"{chips} {kind}{machine.family.upper()} TPU chip{'s' * (chips > 1)}, and {_disks(pool)}"
    cpus = f"{wording.total_cpus(pool)} {kind}{machine.family.upper()} CPUs"
    if machine.gpu is None:
        return f"{cpus}, and {_disks(pool)}"
    count = machine.gpu.count * pool.count
    gpus = f"{count:g} {kind}{machine.gpu.name} GPU{'s' * (count != 1)}"
    needs = f"{gpus} and {cpus}, as many GPUs" if machine.gpu_is_attached else f"{gpus}, as many"
    return f"{needs} of GPUS_ALL_REGIONS, and {_disks(pool)}"


def _disks(pool: PoolPlan) -> str:
    settings, sizes = pool.settings, Counter[str]()
    for tier, gb in [
        (settings.disk_tier, settings.disk_gb),
        *((each.tier, each.gb) for each in settings.disks.values()),
    ]:
        sizes[disk_metric(traits(pool.machine.name).boot_disk(tier))] += gb * pool.count
    return " and ".join(f"{gb} of {metric}" for metric, gb in sizes.items())


def reused(plan: Plan) -> list[str]:
    return wording.reused(subnet=plan.spec.gcp.subnet, key=plan.spec.gcp.kms_key)


def left_out(plan: Plan) -> list[str]:
    queued = "a TPU slice" if plan.spec.gcp.flex_start is None else "flex-start"
    # In full, since they are needed before the stack has any outputs.
    grants = dict.fromkeys(
        f"a grant that {what} needs from an administrator before pulumi up: "
        + (line if isinstance(line, str) else "see admin_commands")
        for what, lines in ((queued, group_grant_lines(plan)), ("the key", key_grant_lines(plan)))
        for line in lines
    )
    is_unused = plan.spec.gcp.flex_start is not None and not plan.queued_pools
    return [*grants, *(["managed instance groups, because no node has a GPU"] if is_unused else [])]


def stop_state(plan: Plan, rule: str) -> str:
    if not plan.spec.node_script:
        return "NOT armed, because the nodes have no node script"
    if pools := plan.unstoppable_pools:
        return f"NOT armed on {'TPUs' if pools[0].machine.tpu else 'flex-start nodes'}, which cannot stop"
    return "armed by pulumi up on each node that has the node script; lodger status tells"
