"""What the node script reads from a node's metadata. Any process on the node can read it too."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from lodger.plan.model import Plan, PoolPlan
from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath
from lodger.spec.values import seconds_in


def needs_script(plan: Plan, path: KeyPath, findings: Findings) -> None:
    if not plan.spec.node_script:
        findings.error(path, "is carried out by the node script, and node_script is false. Remove one of the two.")


def stop_rules(plan: Plan, keys: Sequence[str]) -> dict[str, Any]:
    """Those of `keys` that are set, as the script takes them."""
    stop = plan.spec.auto_stop
    rules = {key: seconds_in(getattr(stop, key)) for key in keys if key in stop.rules and key != "at"}
    return {**rules, "at": stop.at, "time_zone": stop.time_zone} if stop.at and "at" in keys else rules


def node_settings(
    plan: Plan, pool: PoolPlan, devices: Mapping[str, Sequence[str]], local: Sequence[str], stop: Mapping[str, Any]
) -> str:
    """JSON, or no text if nothing is set. `devices` has patterns for each data disk, and `local` those for scratch."""
    settings = pool.settings
    wanted = {
        "keys": plan.extra_keys,
        "disks": [
            {"name": f"disks.{name}", "path": disk.path, "gb": disk.gb, "devices": devices[name]}
            for name, disk in sorted(settings.disks.items())
        ],
        "scratch": settings.scratch and {"name": "scratch", "path": settings.scratch, "devices": local},
        "stop": stop,
    }
    given = {key: value for key, value in wanted.items() if value}
    return json.dumps({"user": plan.spec.ssh.user, **given}, sort_keys=True) if given and plan.spec.node_script else ""
