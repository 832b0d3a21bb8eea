"""Merges layers, checks them, and chooses what they leave to Lodger."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from lodger.azure import checks as azure_checks
from lodger.catalog.choose import NoMachineError, machine_for
from lodger.cluster import checks
from lodger.errors import Problem, near_miss
from lodger.gcp import checks as gcp_checks
from lodger.plan.model import Plan, PoolPlan
from lodger.plan.names import StackId
from lodger.spec.findings import Findings
from lodger.spec.keys import KEY_PATH, public_keys
from lodger.spec.layers import Layer, merge_layers
from lodger.spec.models import MAX_NODES, Cloud, ClusterSpec, Pool
from lodger.spec.validate import validate
from lodger.task import checks as task_checks

#: What only `up` needs, so that other commands may go without it.
Open = Literal["key", "project"]


def resolve(
    layers: Sequence[Layer],
    stack: StackId,
    root: Path,
    *,
    leave_open: Collection[Open] = (),
    earlier: Sequence[Problem] = (),
) -> Plan:
    """The plan, or an `InputError` with every mistake. `earlier` holds those found in reading the layers."""
    findings = Findings(layers, earlier)
    spec = validate(merge_layers(layers), findings)
    keys = public_keys(spec, root, findings)
    _check_required(spec, findings, leave_open)
    head = _head(spec, findings)
    if spec.cloud is None:
        raise findings.as_error()
    cloud_checks = azure_checks if spec.cloud == "azure" else gcp_checks
    region, zone = cloud_checks.location(spec, findings)
    in_order = sorted(spec.pools.items(), key=lambda item: (item[0] != head, item[0]))
    pools = [_pool(name, pool, spec, spec.cloud, findings) for name, pool in in_order]
    plan = Plan(
        spec,
        stack,
        spec.name or stack.stack,
        spec.cloud,
        region,
        zone,
        keys,
        head,
        tuple(filter(None, pools)),
    )
    checks.check(plan, findings)
    cloud_checks.check(plan, findings)
    task_checks.check(plan, cloud_checks.lacks_nvcc, findings)
    if findings.problems:
        raise findings.as_error()
    task_warnings = tuple(dict.fromkeys(findings.task_warnings))
    return replace(
        plan,
        notes=tuple(dict.fromkeys(findings.notes)),
        warnings=(*findings.warnings, *task_warnings),
        task_warnings=task_warnings,
        task_problems=tuple(findings.task_problems),
    )


def _check_required(spec: ClusterSpec, findings: Findings, leave_open: Collection[Open]) -> None:
    if spec.cloud is None:
        findings.missing(("cloud",), "is required: azure or gcp", "azure")
    if spec.region is None and (spec.zone is None or spec.cloud == "azure") and not findings.is_unreadable(("zone",)):
        findings.missing(("region",), "is required", "us-central1" if spec.cloud == "gcp" else "westus")
    if not spec.pools:
        findings.missing(("pools",), "at least one pool is required", "8+", key="pools.main.cpus")
    if sum(pool.count for pool in spec.pools.values()) > MAX_NODES:
        largest = max(spec.pools, key=lambda name: spec.pools[name].count)
        findings.error(("pools", largest, "count"), f"a cluster holds up to {MAX_NODES} nodes. Split it into stacks.")
        raise findings.as_error()
    uses_os_login = spec.cloud == "gcp" and spec.gcp.os_login
    if not spec.ssh.public_key and not uses_os_login and "key" not in leave_open:
        findings.missing(KEY_PATH, "is required", "'ssh-ed25519 AAAA...'")
    if spec.cloud == "gcp" and spec.gcp.project is None and "project" not in leave_open:
        findings.missing(("gcp", "project"), "is required, unless gcp:project is set", "my-project")


def _head(spec: ClusterSpec, findings: Findings) -> str:
    names = list(spec.pools)
    head = spec.head or (names[0] if len(names) == 1 else "head")
    if not names or findings.is_unreadable(("pools", head)):
        return head
    if head not in names and spec.head:
        findings.error(("head",), f"no pool is called '{head}'.{near_miss(head, names)} Pools: {', '.join(names)}.")
    elif head not in names:
        findings.missing(("head",), "must name the head's pool when there are several", min(names))
    elif spec.pools[head].count == 0 and any(pool.count for pool in spec.pools.values()):
        findings.error(("pools", head, "count"), "is 0, so the cluster has no head. Raise it, or change head.")
    return head


def _pool(name: str, pool: Pool, spec: ClusterSpec, cloud: Cloud, findings: Findings) -> PoolPlan | None:
    try:
        machine = machine_for(cloud, pool, spec.allowed_machines)
    except NoMachineError as error:
        message = str(error)
        if error.against:
            message += f" of {findings.where(('pools', name, error.against))}. Change one, or unset it with null."
        findings.error(("pools", name, error.key), message)
        return None
    flex_start = cloud == "gcp" and spec.gcp.flex_start is not None and machine.accelerator
    return PoolPlan(name, pool, machine, flex_start)
