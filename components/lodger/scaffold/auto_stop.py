"""Settles an `autostop` that a SkyPilot file asks for, and that could not take effect as it is."""

from typing import Any

from lodger import clouds
from lodger.plan.model import Plan


def propose_auto_stop(plan: Plan) -> tuple[dict[str, Any], list[str]]:
    """Settings and notes. `plan` is that of the cluster without the stop."""
    if plan.unstoppable_pools or not plan.spec.node_script:
        note = "auto_stop: left out, because these nodes cannot stop by themselves. To end their cost, destroy them."
        return {"auto_stop": None}, [note]
    if plan.spec.identity is None and clouds.rules(plan.cloud).STOPS_BY_IDENTITY:
        return {"identity": {}}, ["identity: added, since a node needs one to stop itself. See admin_commands."]
    return {}, []
