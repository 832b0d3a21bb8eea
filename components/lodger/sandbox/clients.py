"""Mocks of the az and gcloud commands that Lodger runs. The rows in each kinds.py say what they list and show."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

from lodger.sandbox.azure import kinds as azure_kinds
from lodger.sandbox.azure.cloud import Azure
from lodger.sandbox.azure.kinds import arm_type, kind_of
from lodger.sandbox.cloud import RefusedError, UnknownError
from lodger.sandbox.gcp import kinds as gcp_kinds
from lodger.sandbox.store import Call, Properties, Record, Store, dig
from lodger.sandbox.world import World

PROGRAMS = ("az", "gcloud", "ssh", "rsync")

_AZ_PERMISSIONS = re.compile(r"(/.+)/providers/Microsoft.Authorization/permissions\?api-version=[-\d]+")
_AZ_ACTIONS = {
    "deallocate": ("deallocate/action", "deallocated"),
    "start": ("start/action", "running"),
    "get-instance-view": ("read", None),
}


def run_client(world: World, program: str, arguments: Sequence[str]) -> tuple[int, str, str]:
    """Returns the exit status, stdout and stderr."""
    if program not in ("az", "gcloud"):
        return 255, "", f"{program}: the sandbox's nodes are records, and cannot be reached.\n"
    try:
        with world.lock:
            result = _az(world, arguments) if program == "az" else _gcloud(world, arguments)
    except RefusedError as refusal:
        return 1, "", f"ERROR: {refusal}\n"
    return 0, "" if result is None else json.dumps(result), ""


def _try_each(action: Callable[[str], Any], ids: Iterable[str]) -> tuple[list[Any], list[RefusedError]]:
    results, refusals = [], []
    for id_ in ids:
        try:
            results.append(action(id_))
        except RefusedError as refusal:
            refusals.append(refusal)
    return results, refusals


def _az(world: World, arguments: Sequence[str]) -> Any:
    flags = {name: value for name, value in pairwise(arguments) if name.startswith("--")}
    cloud, group = world.azure({"subscriptionId": flags.get("--subscription")}), flags.get("--resource-group")
    match list(takewhile(lambda each: each[:1] != "-", arguments)):
        case ["vm", verb] if verb in _AZ_ACTIONS and "--ids" in flags:
            ids = (argument for argument in arguments if argument.startswith("/subscriptions/"))
            vms, refusals = _try_each(lambda id_: cloud.act_on_vm(id_, *_AZ_ACTIONS[verb]), ids)
            # Like az, it succeeds as long as one of the ids does.
            if refusals and not vms:
                raise refusals[0]
            views = [_instance_view(vm) for vm in vms]
            return None if verb != "get-instance-view" else views[0] if len(views) == 1 else views
        case ["resource", "list"]:
            with cloud.logged(Call("client", "az resource list", _scope(cloud, group))):
                if group:
                    cloud.read_group(group)
                members = (each for each in _readable(cloud, group) if "/providers/" in each.id)
                return [_summary(each) for each in members if kind_of(each.id).is_tracked]
        case ["vm", "list"]:
            with cloud.logged(Call("client", "az vm list", _scope(cloud, group))):
                if group:
                    cloud.require("Microsoft.Compute/virtualMachines/read", cloud.group_id(group))
                    cloud.existing_group(group)
                vms = [each for each in _readable(cloud, group) if each.type == azure_kinds.VM]
                return [_summary(each) | {"hardwareProfile": each.inputs["hardwareProfile"]} for each in vms]
        case ["group", "list"]:
            with cloud.logged(Call("client", "az group list", "")):
                groups = (each for each in _readable(cloud, None) if each.type == azure_kinds.GROUP)
                return [{"id": each.id, "name": each.name, "tags": each.inputs.get("tags")} for each in groups]
        case ["group", "delete"] if name := flags.get("--name"):
            return cloud.delete(azure_kinds.GROUP, cloud.group_id(name), {})
        case [*words, "show"] if "--ids" in flags and " ".join(words) in ("resource", kind_of(flags["--ids"]).az):
            return _show(cloud, flags["--ids"])
        case ["rest"] if found := _AZ_PERMISSIONS.fullmatch(flags.get("--url", "")):
            with cloud.logged(Call("client", "az rest", flags["--url"])):
                roles = cloud.caller.roles_at(found[1])
                return {"value": [{"actions": role.allowed, "notActions": role.excepted} for role in roles]}
    raise UnknownError(f"az {' '.join(arguments[:2])}")


def _scope(cloud: Azure, group: str | None) -> str:
    return cloud.group_id(group) if group else f"/subscriptions/{cloud.account}"


def _readable(cloud: Azure, group: str | None) -> list[Record]:
    """Azure leaves out in silence what the caller may not read."""
    within = (each for key, each in cloud.store.records.items() if key.startswith(f"{_scope(cloud, group).lower()}/"))
    return [each for each in within if cloud.caller.may(f"{arm_type(each.id)}/read", each.id)]


def _summary(record: Record) -> Properties:
    # A child's name starts with its parent's.
    name = "/".join(record.id.rpartition("/providers/")[2].split("/")[2::2])
    return {"id": record.id, "name": name, "type": arm_type(record.id)}


def _show(cloud: Azure, id_: str) -> Properties:
    with cloud.logged(Call("client", "az show", id_)):
        cloud.require(f"{arm_type(id_)}/read", id_)
        record = cloud.find(id_)
        shown = cloud.outputs(record) | _summary(record)
        if record.type == "disk" and "/virtualmachines/" in (record.parent or ""):
            shown["managedBy"] = cloud.find(str(record.parent)).id
        return shown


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
            act = partial(cloud.act_on_instance, action=action, discard_local_ssd="--discard-local-ssd" in flags)
            _, refusals = _try_each(act, (f"{zone}/instances/{name}" for name in names))
            # Like gcloud, it tries every VM, and fails if any one does.
            if refusals:
                raise refusals[0]
            return None
        case [*words, "list"] if kind := _listed_by(" ".join(words)):
            read(f"{kind.service}.{kind.collection}.list", project)
            within = f"{zone if '--zones' in flags else project}/"
            records = (each for each in world.store.records.values() if each.id.startswith(within))
            return [_entry(world.store, kind, each) for each in records if each.id.split("/")[-2] == kind.collection]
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
    raise UnknownError(f"gcloud {' '.join(arguments[:4])}")


def _listed_by(words: str) -> gcp_kinds.Kind | None:
    return next((kind for kind in gcp_kinds.KINDS.values() if kind.gcloud == words), None)


def _entry(store: Store, kind: gcp_kinds.Kind, record: Record) -> Properties:
    if kind.collection == "serviceAccounts":
        return {"name": record.id, "email": record.name}
    entry: Properties = {"name": record.name, "selfLink": gcp_kinds.LINK + record.id}
    entry |= {name: record.state.get(name) for name in kind.makes}
    if kind.collection == "disks":
        user = store.get(record.parent or "") or store.user_of(record.id)
        # A boot disk is made from its instance's inputs.
        facts = record.inputs or dig(user and user.inputs, "bootDisk.initializeParams") or {}
        types = f"{gcp_kinds.LINK}{record.id.partition('/disks/')[0]}/diskTypes"
        entry |= {"sizeGb": str(facts.get("size", 10)), "type": f"{types}/{facts.get('type')}"}
        entry |= {"users": [gcp_kinds.LINK + user.id]} if user else {}
    return entry | _instance(record) if record.type == gcp_kinds.INSTANCE else entry


def _instance(instance: Record) -> dict[str, Any]:
    interface: dict[str, Any] = {"networkIP": dig(instance.state, "networkInterfaces.networkIp")}
    if dig(instance.state, "networkInterfaces.accessConfigs"):
        address = dig(instance.state, gcp_kinds.NAT_IP)
        interface["accessConfigs"] = [{"natIP": address} if address else {}]
    return {
        "id": instance.state["instanceId"],
        "zone": instance.id.partition("/instances/")[0],
        "machineType": instance.inputs["machineType"],
        "status": instance.state["currentStatus"],
        "networkInterfaces": [interface],
    }
