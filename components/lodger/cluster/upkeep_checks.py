"""Checks of the settings that the node script carries out: disks, scratch, extra keys and the automatic stop."""

from itertools import combinations
from pathlib import PurePosixPath

from lodger.plan.model import Plan, PoolPlan
from lodger.plan.node_settings import needs_script
from lodger.spec.findings import Findings
from lodger.spec.keys import EXTRA_KEYS_PATH
from lodger.spec.layers import dotted


def check(plan: Plan, findings: Findings) -> None:
    stop = plan.spec.auto_stop
    if "time_zone" in stop.model_fields_set and not stop.at and not findings.is_unreadable(("auto_stop", "at")):
        findings.note(("auto_stop", "time_zone"), "has no effect without at.")
    if stop.idle and plan.spec.public_ips == "head" and len(plan.pools) > 1:
        findings.note(
            ("auto_stop", "idle"), "an idle head stops under a job on other pools, and is the way in to them."
        )
    if plan.extra_keys:
        needs_script(plan, EXTRA_KEYS_PATH, findings)
    for pool in plan.pools:
        _check_paths(plan, pool, findings)
        if pool.is_queued:
            _check_queued(plan, pool, findings)
        if not pool.can_stop:
            _refuse_stops(plan, pool, findings)
        if "on_eviction" in pool.settings.model_fields_set and not pool.settings.spot:
            findings.note_without_spot(pool.path("on_eviction"))


def _check_paths(plan: Plan, pool: PoolPlan, findings: Findings) -> None:
    settings = pool.settings
    for key in ("disks", "scratch"):
        if getattr(settings, key):
            needs_script(plan, pool.path(key), findings)
    for (one, first), (other, second) in combinations(pool.mount_paths.items(), 2):
        if PurePosixPath(first).is_relative_to(second) or PurePosixPath(second).is_relative_to(first):
            findings.error(other, f"{second} overlaps with {dotted(one)}, which is {first}. Change one.")


def _check_queued(plan: Plan, pool: PoolPlan, findings: Findings) -> None:
    if pool.settings.disks:
        nodes = "flex-start nodes" if pool.is_flex_start else "the hosts of a slice"
        findings.error(pool.path("disks"), f"{nodes} cannot have lasting disks. Mount a bucket instead.")
    if plan.extra_keys:
        findings.error(
            EXTRA_KEYS_PATH, f"the keys of the {pool.title} cannot change in place. List all under ssh.public_key."
        )


def _refuse_stops(plan: Plan, pool: PoolPlan, findings: Findings) -> None:
    why = "cannot stop, and bills until its run ends. Set it to null."
    if pool.machine.tpu:
        why = (
            "cannot stop, since a stopped TPU never starts again. Set it to null, and run pulumi destroy when "
            "the work is done. gcp.flex_start.run_duration ends a TPU at a set time."
        )
    for key in plan.spec.auto_stop.rules:
        findings.error(("auto_stop", key), f"the {pool.title} {why}")
