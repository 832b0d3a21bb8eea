"""Stand-ins for the az and gcloud commands that Lodger's own commands run."""

import json
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

from lodger.sandbox.azure import listing as azure_listing
from lodger.sandbox.cloud import RefusedError
from lodger.sandbox.gcp import cloud as gcp_listing
from lodger.sandbox.gcp import kinds as gcp_ids
from lodger.sandbox.gcp import kinds as gcp_kinds
from lodger.sandbox.store import Call, Record, dig
from lodger.sandbox.world import World

PROGRAMS = ("az", "gcloud", "ssh", "rsync")

_AZ_ACTIONS = {
    "deallocate": ("deallocate/action", "deallocated"),
    "start": ("start/action", "running"),
    "get-instance-view": ("read", None),
}


def run_client(world: World, program: str, arguments: Sequence[str]) -> tuple[int, str, str]:
    """The exit status, stdout and stderr."""
    if program not in ("az", "gcloud"):
        return 255, "", f"{program}: the sandbox's nodes are records, and cannot be reached.\n"
    try:
        with world.lock:
            result = _az(world, arguments) if program == "az" else _gcloud(world, arguments)
    except RefusedError as refusal:
        return 1, "", f"ERROR: {refusal}\n"
    return 0, "" if result is None else json.dumps(result), ""


def _az(world: World, arguments: Sequence[str]) -> Any:
    flags = {name: value for name, value in pairwise(arguments) if name.startswith("--")}
    cloud = world.azure({"subscriptionId": flags.get("--subscription")})
    if len(arguments) < 4 or arguments[0] != "vm" or arguments[1] not in _AZ_ACTIONS:
        return azure_listing.answer(cloud, list(takewhile(lambda each: each[:1] != "-", arguments)), flags)
    vms, refusals = [], []
    for id_ in (argument for argument in arguments if argument.startswith("/subscriptions/")):
        try:
            vms.append(cloud.act_on_vm(id_, *_AZ_ACTIONS[arguments[1]]))
        except RefusedError as refusal:
            refusals.append(refusal)
    # Like az, it succeeds as long as one of the ids does.
    if refusals and not vms:
        raise refusals[0]
    views = [_instance_view(vm) for vm in vms]
    if arguments[1] != "get-instance-view":
        return None
    return views[0] if len(views) == 1 else views


def _instance_view(vm: Record) -> dict[str, Any]:
    has_failed = vm.state.get("provisioningState") == "Failed"
    codes = ["ProvisioningState/" + ("failed/AllocationFailed" if has_failed else "succeeded")]
    codes += [f"PowerState/{vm.state['powerState']}"] if vm.state.get("powerState") else []
    return {"id": vm.id, "instanceView": {"statuses": [{"code": code} for code in codes]}}


def _gcloud(world: World, arguments: Sequence[str]) -> Any:
    cloud = world.gcp()
    flags = dict(argument.partition("=")[::2] for argument in arguments if argument.startswith("--"))
    project = f"projects/{flags.get('--project')}"
    zone = f"{project}/zones/{flags.get('--zone') or flags.get('--zones')}"

    def read(permission: str, id_: str) -> None:
        with cloud.logged(Call("client", f"gcloud {permission}", id_)):
            cloud.require(permission, id_)

    match [argument for argument in arguments if not argument.startswith("--")]:
        case ["compute", "instances", "stop" | "start" as action, *names]:
            discard, refusals = "--discard-local-ssd" in flags, []
            for name in names:
                try:
                    cloud.act_on_instance(f"{zone}/instances/{name}", action, discard_local_ssd=discard)
                except RefusedError as refusal:
                    refusals.append(refusal)
            # Like gcloud, it tries every VM, and fails if any one does.
            if refusals:
                raise refusals[0]
            return None
        case ["compute", "instances", "list"]:
            within = f"{zone if '--zones' in flags else project}/"
            read("compute.instances.list", project)
            return [_instance(each) for each in world.store.of_type(gcp_kinds.INSTANCE) if each.id.startswith(within)]
        case [*words, "list"] if collection := gcp_listing.COLLECTIONS.get(" ".join(words)):
            return gcp_listing.listed(cloud, collection, project)
        case ["compute", "instance-groups", "managed", "list-instances", group]:
            read("compute.instanceGroupManagers.get", zone)
            members = world.store.children(cloud.find(f"{zone}/instanceGroupManagers/{group}"))
            return [
                {"instance": cloud.outputs(each)["selfLink"], "name": each.name, "instanceStatus": "RUNNING"}
                for each in members
                if each.type == gcp_kinds.INSTANCE
            ]
        case ["compute", "instance-groups", "managed", "describe", group]:
            read("compute.instanceGroupManagers.get", zone)
            found = cloud.find(f"{zone}/instanceGroupManagers/{group}")
            read("compute.autoscalers.list", zone)
            return cloud.described(found)
        case ["compute", "instance-groups", "managed", "resize-requests", "describe", group]:
            read("compute.instanceGroupManagers.get", zone)
            request = cloud.find(f"{zone}/instanceGroupManagers/{group}/resizeRequests/{flags.get('--resize-request')}")
            return {"name": request.name, "state": request.state["state"]}
    raise cloud.unknown(f"gcloud {' '.join(arguments[:4])}")


def _instance(instance: Record) -> dict[str, Any]:
    interface: dict[str, Any] = {"networkIP": dig(instance.state, "networkInterfaces.networkIp")}
    if dig(instance.state, "networkInterfaces.accessConfigs"):
        address = dig(instance.state, "networkInterfaces.accessConfigs.natIp")
        interface["accessConfigs"] = [{"natIP": address} if address else {}]
    return {
        "name": instance.name,
        "id": instance.state["instanceId"],
        "selfLink": gcp_ids.LINK + instance.id,
        "zone": instance.id.partition("/instances/")[0],
        "machineType": instance.inputs["machineType"],
        "status": instance.state["currentStatus"],
        "networkInterfaces": [interface],
    }
