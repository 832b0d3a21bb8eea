"""A plan in words and as data, for the preview and for `lodger show`."""

from typing import Any

from lodger.catalog.choose import CLOUD_NAMES
from lodger.catalog.request import describe
from lodger.plan.model import Plan, PoolPlan
from lodger.spec.models import RUN_KEYS


def summary(plan: Plan) -> str:
    place = f"{plan.region}, zone {plan.zone}" if plan.zone and plan.cloud == "azure" else plan.zone or plan.region
    lines = [f"Cluster {plan.name} on {CLOUD_NAMES[plan.cloud]} in {place}"]
    lines += [f"  pool {pool.name}: {_pool_line(plan, pool)}" for pool in plan.pools]
    if idle := [pool.name for pool in plan.pools if pool.name not in (plan.spec.task.pools or (pool.name,))]:
        lines.append(f"  task: runs on {', '.join(plan.spec.task.pools)}, and not on {', '.join(idle)} (task.pools)")
    lines += [f"  quota: {_quota(plan, pool)}" for pool in plan.pools if pool.count]
    lines += [f"  reused, never written: {each}" for each in _reused(plan)]
    lines += [f"  left out: {each}" for each in _left_out(plan)]
    return "\n".join(lines)


def _pool_line(plan: Plan, pool: PoolPlan) -> str:
    marks = {
        "spot": pool.settings.spot,
        "flex-start: queued until GCP grants it": pool.flex_start,
        "head": pool.name == plan.head,
    }
    parts = [
        f"{pool.count} x {pool.machine.name} ({describe(pool.machine)})",
        f"{pool.settings.disk_gb} GB disk",
    ]
    return ", ".join([*parts, *(mark for mark, applies in marks.items() if applies)])


def _quota(plan: Plan, pool: PoolPlan) -> str:
    machine, spot = pool.machine, pool.settings.spot
    cpus = f"{machine.cpus * pool.count:g}" if machine.cpus else "an unknown number of"
    if plan.cloud == "azure":
        need = (
            f"{cpus} regional spot vCPUs" if spot else f"{cpus} vCPUs of family {machine.family}, and as many regional"
        )
    else:
        kind = "preemptible " if spot or pool.flex_start else ""
        need = f"{cpus} {kind}{machine.family.upper()} CPUs"
        if machine.gpu:
            gpus = f"{machine.gpu.count * pool.count:g} {kind}{machine.gpu.name} GPUs"
            need = f"{gpus} and {need}" if machine.family == "n1" else gpus
    return f"{pool.name} needs {need}"


def _reused(plan: Plan) -> list[str]:
    spec = plan.spec
    on_azure = plan.cloud == "azure"
    named = {
        "resource group": spec.azure.resource_group if on_azure else None,
        "subnet": spec.azure.subnet if on_azure else spec.gcp.subnet,
        "route table": spec.azure.route_table if on_azure and plan.own_network else None,
        "identity": spec.identity.existing if spec.identity else None,
    }
    return [
        f"{what} {value if isinstance(value, str) else 'from the program'}"
        + (" (made and kept if it is missing)" if what == "resource group" and isinstance(value, str) else "")
        for what, value in named.items()
        if value is not None
    ]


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
    if plan.cloud == "gcp" and plan.spec.gcp.flex_start and not plan.queued_pools:
        reasons.append("managed instance groups, because no node has a GPU")
    return reasons


def as_settings(plan: Plan) -> dict[str, Any]:
    """The shape of `lodger:cluster`, with what Lodger chose filled in."""
    spec = plan.spec
    data = spec.model_dump(mode="json", exclude_none=True, exclude={"pools", "azure", "gcp", *RUN_KEYS})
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
