"""A VM that powers itself off still bills. So Azure's schedule stops it, or it asks Azure to deallocate it."""

import shlex
from typing import Any
from urllib.parse import quote, urlencode

from lodger.azure import ids
from lodger.azure.deployed.state import SCHEDULE_TYPE
from lodger.azure.resources import AzureKind, azure_native
from lodger.azure.resources.group import Site
from lodger.azure.resources.identity import NodeIdentity, add_grant_commands
from lodger.model.blueprint import Builder
from lodger.model.deferred import Input, apply, with_placeholder
from lodger.model.node_script import stop_rules
from lodger.model.plan import Node, Plan
from lodger.settings.models import WINDOWS_ZONES

#: These are the rules that the node script carries out.
BY_THE_NODE = ("idle", "after")
#: This is a built-in role that may deallocate a VM.
_ROLE = "Desktop Virtualization Power On Off Contributor"
#: The start of a region's name tells its host.
_HOSTS = {"usgov": ids.GOVERNMENT, "usdod": ids.GOVERNMENT, "china": ids.CHINA}


def deallocates_itself(plan: Plan) -> bool:
    return bool(stop_rules(plan, BY_THE_NODE)) and plan.spec.identity is not None and plan.spec.node_script


def rules_for_node(plan: Plan, site: Site, node: Node, identity: NodeIdentity | None) -> Input[dict[str, Any]]:
    if identity is None or not deallocates_itself(plan):
        return _schedule(plan)
    return apply(_rules, plan, apply(ids.vm_id, site.group_id, node.name), identity.id)


def add_auto_stop(
    builder: Builder, site: Site, node: Node, vm: azure_native.compute.VirtualMachine, identity: NodeIdentity | None
) -> None:
    stop = builder.plan.spec.auto_stop
    if identity and deallocates_itself(builder.plan):
        scope = apply(shlex.quote, apply(ids.vm_id, site.group_id, node.name))
        purpose = "Each node's right to stop itself, which ends its bill"
        add_grant_commands(builder, identity.assignee, _ROLE, scope, purpose, needs_nodes=True)
    if stop.at is None:
        return
    schedule = azure_native.devtestlab.GlobalSchedule(
        f"{node.key}-schedule",
        # Azure demands this name. From an output, it has the engine make the schedule again with its VM.
        name=apply("shutdown-computevm-{}".format, with_placeholder(vm.name, node.name)),
        **site.common_inputs,
        task_type="ComputeVmShutdownTask",
        target_resource_id=vm.id,
        status="Enabled",
        daily_recurrence={"time": stop.at.replace(":", "")},
        time_zone_id=WINDOWS_ZONES[stop.time_zone],
    )
    builder.add(schedule, delete_before_replace=True)


def _schedule(plan: Plan) -> dict[str, Any]:
    """Azure tells the node nothing of its schedule, so the node winds up its work by its own clock."""
    return {"schedule": daily} if (daily := stop_rules(plan, ("at",))) else {}


def _rules(plan: Plan, vm_id: str, identity_id: str) -> dict[str, Any]:
    endpoint = f"https://{_HOSTS.get(plan.region[:5], ids.PUBLIC)}"
    token = urlencode({"api-version": "2018-02-01", "resource": f"{endpoint}/", "msi_res_id": identity_id})
    api = {
        "token": f"/metadata/identity/oauth2/token?{token}",
        "rights": f"{endpoint}{quote(vm_id)}/providers/Microsoft.Authorization/permissions?api-version=2022-04-01",
        "action": "Microsoft.Compute/virtualMachines/deallocate/action",
        "stop": f"{endpoint}{quote(vm_id)}/deallocate?api-version=2024-11-01",
    }
    return {**stop_rules(plan, BY_THE_NODE), **_schedule(plan), "api": api}


KINDS = (
    AzureKind(
        token=SCHEDULE_TYPE,
        noun="shutdown schedule",
        purpose="the daily stop",
        unless="remove auto_stop.at",
        cli="resource",
        arm_type="Microsoft.DevTestLab/schedules",
        api_version="2018-09-15",
        name_inputs=("name",),
    ),
)
