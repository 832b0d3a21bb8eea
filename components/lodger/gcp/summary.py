"""GCP's part of a plan in words."""

from collections import Counter

from lodger.gcp.encryption import key_grant_lines
from lodger.gcp.group_grants import group_grant_lines
from lodger.gcp.machines import traits
from lodger.gcp.quota_metrics import disk_metric
from lodger.plan import wording
from lodger.plan.model import Plan, PoolPlan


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
