"""How settings become a plan on Azure."""

import re
from collections.abc import Mapping, Sequence

from lodger.azure.checks import check as check
from lodger.azure.existing import existing as existing
from lodger.azure.login import account_config as account_config
from lodger.azure.machine_setup import default_image as default_image
from lodger.azure.machine_setup import image_line as image_line
from lodger.azure.machine_setup import lacks_nvcc as lacks_nvcc
from lodger.azure.shortages import held_for as held_for
from lodger.azure.shortages import shortage_in as shortage_in
from lodger.catalog.machine import Machine
from lodger.plan.model import Networking, PoolKind, PoolPlan
from lodger.spec.findings import Findings
from lodger.spec.models import ClusterSpec

_REGIONS = """
australiacentral australiacentral2 australiaeast australiasoutheast austriaeast belgiumcentral brazilsouth
brazilsoutheast canadacentral canadaeast centralindia centralus chilecentral chinaeast chinaeast2 chinaeast3 chinanorth
chinanorth2 chinanorth3 eastasia eastus eastus2 francecentral francesouth germanynorth germanywestcentral
indonesiacentral israelcentral italynorth japaneast japanwest koreacentral koreasouth malaysiawest mexicocentral
newzealandnorth northcentralus northeurope norwayeast norwaywest polandcentral qatarcentral southafricanorth
southafricawest southcentralus southeastasia southindia spaincentral swedencentral switzerlandnorth switzerlandwest
uaecentral uaenorth uksouth ukwest usgovarizona usgovtexas usgovvirginia westcentralus westeurope westindia westus
westus2 westus3
"""
REGIONS: Sequence[str] = _REGIONS.split()
_WITH_ZONES = """
australiaeast austriaeast belgiumcentral brazilsouth canadacentral centralindia centralus chilecentral chinanorth3
eastasia eastus eastus2 francecentral germanywestcentral indonesiacentral israelcentral italynorth japaneast japanwest
koreacentral malaysiawest mexicocentral newzealandnorth northeurope norwayeast polandcentral qatarcentral
southafricanorth southcentralus southeastasia spaincentral swedencentral switzerlandnorth uaenorth uksouth usgovvirginia
westeurope westus2 westus3
"""
PROVIDER_KEYS: Mapping[str, tuple[str, ...]] = {}
STOPS_BY_IDENTITY = True


def location(spec: ClusterSpec, findings: Findings) -> tuple[str, str | None]:
    if spec.region is None and not findings.is_unreadable(("zone",)):
        findings.missing(("region",), "is required", "westus")
    region = (spec.region or "").replace(" ", "")
    if region and not re.fullmatch(r"[a-z][a-z0-9]+", region):
        findings.error(("region",), f"'{region}' is not an Azure region. Write it like westus or westeurope.")
    if spec.zone is not None and not re.fullmatch(r"[1-9]", spec.zone):
        findings.error(("zone",), f"'{spec.zone}' is not an Azure zone. Write a number like 1, or remove it.")
    return region, spec.zone


def region_of(zone: str) -> None:
    return None


def zones(region: str) -> Sequence[str]:
    return ["1", "2", "3"] if region in _WITH_ZONES.split() else []


def zones_selling(machine: Machine, region: str) -> None:
    """Each subscription has its own numbering of the zones."""


def tpu_hosts() -> Sequence[Machine]:
    return []


def networking(spec: ClusterSpec) -> Networking:
    is_own = spec.azure.subnet is None
    # On an existing subnet the security group goes on each NIC, so it writes nothing of anyone else's.
    return Networking(is_own, has_route=not is_own or spec.azure.route_table is not None, firewall_by_default=True)


def needs_key(spec: ClusterSpec) -> bool:
    return True


def key_problem(key_type: str) -> str | None:
    if key_type in ("ssh-rsa", "ssh-ed25519"):
        return None
    name = "an ECDSA" if key_type.startswith("ecdsa") else "a hardware-backed"
    return f"is {name} key, and Azure takes only RSA and Ed25519."


def pool_kind(spec: ClusterSpec, machine: Machine) -> PoolKind:
    return PoolKind.VMS


def with_boot_disks(pools: Sequence[PoolPlan], findings: Findings) -> tuple[PoolPlan, ...]:
    """No quota counts their size."""
    return tuple(pools)
