"""Which zones sell a cluster's machines, as far as Lodger's tables tell. They age, so nothing here is an error."""

from dataclasses import replace

from lodger import clouds
from lodger.catalog.machine import Machine
from lodger.catalog.prices import Offer
from lodger.plan.model import Plan, PoolPlan
from lodger.spec.findings import Findings
from lodger.spec.models import Cloud


def offer(cloud: Cloud, machine: Machine, region: str) -> Offer:
    """The list of zones is newer than what the prices tell of where a machine is sold."""
    found, selling = clouds.prices(cloud).offer(machine, region), clouds.rules(cloud).zones_selling(machine, region)
    # It knows CPU machines only by family, and a zone may lack the largest of one.
    if selling is None or (selling and not machine.accelerator):
        return found
    return replace(found, is_sold=bool(selling))


def lacks(cloud: Cloud, machine: Machine, region: str, zone: str | None) -> bool:
    """Whether the zone is known not to sell the machine."""
    rules = clouds.rules(cloud)
    selling = rules.zones_selling(machine, region)
    return selling is not None and zone in rules.zones(region) and zone not in selling


def _unsold(plan: Plan, zone: str | None) -> list[PoolPlan]:
    return [pool for pool in plan.pools if pool.count and lacks(plan.cloud, pool.machine, plan.region, zone)]


def best_zones(plan: Plan) -> list[str]:
    """Those of the region's zones that lack the fewest machines. A CPU machine is the easier to change."""

    def lacking(zone: str) -> tuple[int, int]:
        machines = [pool.machine for pool in _unsold(plan, zone)]
        return sum(bool(each.accelerator or each.tpu) for each in machines), len(machines)

    by_zone = {zone: lacking(zone) for zone in clouds.rules(plan.cloud).zones(plan.region)}
    return [zone for zone, lacked in by_zone.items() if lacked == min(by_zone.values())]


def check(plan: Plan, findings: Findings) -> None:
    for pool in _unsold(plan, plan.zone):
        machine = pool.machine
        what = machine.tpu or (machine.gpu.name if machine.gpu and machine.gpu_is_attached else machine.name)
        if selling := clouds.rules(plan.cloud).zones_selling(machine, plan.region):
            fix = f"Set zone to {' or '.join(selling)}, which replaces any nodes that are up."
        else:
            option = " --tpus" if machine.tpu else f" --gpus {machine.gpu.name}" if machine.gpu else ""
            fix = f"Nor does the rest of {plan.region}. See: lodger machines --cloud {plan.cloud}{option}"
        findings.warn(f"zone: by Lodger's table, {plan.zone} does not sell the {what} of pool {pool.name}. {fix}")
    for pool in (pool for pool in plan.pools if pool.count and pool.settings.machine is None):
        # Where the zones are known, there is a warning.
        has_zones = clouds.rules(plan.cloud).zones_selling(pool.machine, plan.region) is not None
        if not has_zones and offer(plan.cloud, pool.machine, plan.region).is_sold is False:
            findings.note(
                pool.path("machine"),
                f"Lodger's table has no machine that fits and is sold in {plan.region}, so {pool.machine.name} may be "
                "refused. The table can be out of date; if it is not, choose another region.",
            )
