"""How settings become a plan on Azure, and Azure's part of that plan in words."""

import re
from collections.abc import Mapping, Sequence

from lodger.azure import ids
from lodger.azure.catalog.checks import check as check
from lodger.azure.catalog.machine_setup import default_image as default_image
from lodger.azure.catalog.machine_setup import image_line as image_line
from lodger.azure.catalog.machine_setup import lacks_nvcc as lacks_nvcc
from lodger.azure.catalog.machines import quota_family
from lodger.azure.deployed.state import existing as existing
from lodger.azure.ids import account_config as account_config
from lodger.azure.resources.auto_stop import BY_THE_NODE, deallocates_itself
from lodger.errors import Topic
from lodger.model import plan as wording
from lodger.model.catalog import Machine
from lodger.model.plan import Networking, Plan, PoolKind, PoolPlan
from lodger.settings.findings import Findings
from lodger.settings.models import ClusterSpec

# An operation that fails late has Status=200, so only the code tells. OperationNotAllowed has many other causes.
_PATTERNS = {
    Topic.CAPACITY: r"\b(Zonal)?AllocationFailed\b|\bOverconstrained(Zonal)?AllocationRequest\b",
    Topic.QUOTA: r"\bQuotaExceeded\b|\bOperationNotAllowed\b.*(exceeding approved|[Cc]ores quota|LowPriorityCores)",
    Topic.NOT_SOLD: r"\bSkuNotAvailable\b",
}


def shortage_in(error: str) -> Topic | None:
    if "partially created but read failed" in error:
        # The VM exists and the state lacks it, so a move would leave it behind.
        return None
    return next((each for each, pattern in _PATTERNS.items() if re.search(pattern, error, re.DOTALL)), None)


def held_for(error: str) -> int | None:
    """Azure reserves the NIC of a VM that it has refused, against a delete and against any other VM."""
    return 180 if "NicReservedForAnotherVm" in error else None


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


def place(plan: Plan) -> str:
    return ids.place(plan.region, plan.zone)


def quota(pool: PoolPlan) -> str:
    cpus = wording.total_cpus(pool)
    if pool.settings.spot:
        return f"{cpus} regional spot vCPUs"
    return f"{cpus} vCPUs of family {quota_family(pool.machine)}, and as many regional"


def reused(plan: Plan) -> list[str]:
    settings, group = plan.spec.azure, plan.spec.azure.resource_group
    return wording.reused(
        resource_group=f"{group} (made and kept if it is missing)" if isinstance(group, str) else group,
        subnet=settings.subnet,
        route_table=settings.route_table if plan.own_network else None,
        disk_encryption_set=settings.disk_encryption_set,
    )


def left_out(plan: Plan) -> list[str]:
    return []


def stop_state(plan: Plan, rule: str) -> str:
    if rule not in BY_THE_NODE:
        return "armed by pulumi up, as a schedule of Azure's"
    if deallocates_itself(plan):
        return "armed only once an administrator has run admin_commands for each new node; lodger status tells"
    return f"NOT armed, because the nodes have no {'identity' if plan.spec.node_script else 'node script'}"
