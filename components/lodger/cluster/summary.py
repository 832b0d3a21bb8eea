"""A plan in words and as data, for the preview and for `lodger show`."""

from typing import Any

from lodger import clouds
from lodger.catalog.request import describe
from lodger.plan.model import Plan, PoolPlan
from lodger.plan.wording import reused
from lodger.spec.models import CLOUD_NAMES, RUN_KEYS


def summary(plan: Plan) -> str:
    cloud = clouds.summary(plan.cloud)
    lines = [f"Cluster {plan.name} on {CLOUD_NAMES[plan.cloud]} in {cloud.place(plan)}"]
    lines += [f"  pool {pool.name}: {_pool_line(plan, pool)}" for pool in plan.pools]
    if idle := [pool.name for pool in plan.pools if pool.name not in (plan.spec.task.pools or (pool.name,))]:
        lines.append(f"  task: runs on {', '.join(plan.spec.task.pools)}, and not on {', '.join(idle)} (task.pools)")
    lines += [f"  quota: {pool.name} needs {cloud.quota(pool)}" for pool in plan.pools if pool.count]
    identity = plan.spec.identity.existing if plan.spec.identity else None
    lines += [f"  reused, never written: {each}" for each in [*cloud.reused(plan), *reused(identity=identity)]]
    lines += [f"  left out: {each}" for each in [*_left_out(plan), *cloud.left_out(plan)]]
    return "\n".join(lines)


def _pool_line(plan: Plan, pool: PoolPlan) -> str:
    marks = {
        "spot": pool.settings.spot,
        f"flex-start: queued until {CLOUD_NAMES[plan.cloud]} grants it": pool.is_queued,
        "head": pool.name == plan.head,
    }
    parts = [
        f"{pool.count} x {pool.machine.name} ({describe(pool.machine)})",
        f"{pool.settings.disk_gb} GB disk",
    ]
    return ", ".join([*parts, *(mark for mark, applies in marks.items() if applies)])


def _left_out(plan: Plan) -> list[str]:
    identity = plan.spec.identity
    reasons = []
    if identity is None:
        reasons.append("identity and role assignments, because the config asks for none")
    elif identity.grants and not identity.assign_roles:
        reasons.append("role assignments, because assign_roles is off; see admin_commands")
    if plan.spec.firewall is False:
        reasons.append("firewall rules, because firewall is off")
    elif not plan.declares_firewall:
        reasons.append("firewall rules, because the network is someone else's; see admin_commands")
    return reasons


def as_settings(plan: Plan) -> dict[str, Any]:
    """The shape of `lodger:cluster`, with what Lodger chose filled in."""
    spec = plan.spec
    data = spec.model_dump(mode="json", exclude_none=True, exclude={"pools", *CLOUD_NAMES, *RUN_KEYS})
    data |= {"name": plan.name, "region": plan.region, "head": plan.head}
    data |= {"zone": plan.zone} if plan.zone else {}
    keys = plan.public_keys
    data["ssh"].pop("public_key")
    data["ssh"] |= {"public_key": keys[0] if len(keys) == 1 else list(keys)} if keys else {}
    data["pools"] = {pool.name: _pool_settings(pool) for pool in plan.pools}
    data[plan.cloud] = getattr(spec, plan.cloud).model_dump(mode="json", exclude_none=True)
    return data | {
        key: own for key in RUN_KEYS if (own := getattr(spec, key).model_dump(mode="json", exclude_unset=True))
    }


def _pool_settings(pool: PoolPlan) -> dict[str, Any]:
    data = pool.settings.model_dump(mode="json", exclude_none=True, exclude={"gpus", "task", "machine"})
    data |= {"gpus": str(pool.machine.gpu)} if pool.machine.gpu else {}
    if task := pool.settings.task.model_dump(mode="json", exclude_unset=True):
        data["task"] = task
    return {"machine": pool.machine.name, **data}
