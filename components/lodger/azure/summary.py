"""Azure's part of a plan in words."""

from lodger.plan import wording
from lodger.plan.model import Plan, PoolPlan


def place(plan: Plan) -> str:
    return f"{plan.region}, zone {plan.zone}" if plan.zone else plan.region


def quota(pool: PoolPlan) -> str:
    cpus = wording.total_cpus(pool)
    if pool.settings.spot:
        return f"{cpus} regional spot vCPUs"
    return f"{cpus} vCPUs of family {pool.machine.family}, and as many regional"


def reused(plan: Plan) -> list[str]:
    settings, group = plan.spec.azure, plan.spec.azure.resource_group
    return wording.reused(
        resource_group=f"{group} (made and kept if it is missing)" if isinstance(group, str) else group,
        subnet=settings.subnet,
        route_table=settings.route_table if plan.own_network else None,
    )


def left_out(plan: Plan) -> list[str]:
    return []
