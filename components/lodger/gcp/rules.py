"""How settings become a plan on GCP."""

import re
from collections.abc import Mapping, Sequence

from lodger.catalog.machine import Machine
from lodger.gcp import ids
from lodger.gcp.boot_disks import with_boot_disks as with_boot_disks
from lodger.gcp.checks import check as check
from lodger.gcp.existing import existing as existing
from lodger.gcp.ids import region_of as region_of
from lodger.gcp.machine_setup import default_image as default_image
from lodger.gcp.machine_setup import image_line as image_line
from lodger.gcp.machine_setup import lacks_nvcc as lacks_nvcc
from lodger.gcp.shortages import held_for as held_for
from lodger.gcp.shortages import shortage_in as shortage_in
from lodger.gcp.tpus import GENERATIONS, tpu_host
from lodger.gcp.zones import REGIONS as REGIONS
from lodger.gcp.zones import default_zone
from lodger.gcp.zones import zones as zones
from lodger.gcp.zones import zones_selling as zones_selling
from lodger.plan.model import Networking, Plan, PoolKind
from lodger.plan.protocols import ConfigReader
from lodger.spec.findings import Findings
from lodger.spec.models import ClusterSpec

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
