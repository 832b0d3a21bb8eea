"""What az answers when it is asked what a subscription holds, or to delete a group."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lodger.sandbox.azure.cloud import Azure, arm_type
from lodger.sandbox.azure.kinds import ASSIGNMENT, GROUP, SUBNET, VM
from lodger.sandbox.store import Call, Properties, Record

#: The type that each of az's command groups shows. `az resource show` takes any.
_SHOWN = {
    "vm": "Compute/virtualMachines",
    "disk": "Compute/disks",
    "vm availability-set": "Compute/availabilitySets",
    "ppg": "Compute/proximityPlacementGroups",
    "network nic": "Network/networkInterfaces",
    "network vnet": "Network/virtualNetworks",
    "network nat gateway": "Network/natGateways",
    "network public-ip": "Network/publicIPAddresses",
    "network nsg": "Network/networkSecurityGroups",
    "network asg": "Network/applicationSecurityGroups",
    "identity": "ManagedIdentity/userAssignedIdentities",
}
_PERMISSIONS = re.compile(r"(/.+)/providers/Microsoft.Authorization/permissions\?api-version=[-\d]+")


def answer(cloud: Azure, words: Sequence[str], flags: Mapping[str, str]) -> Any:
    match words:
        case ["resource", "list"]:
            return _resources(cloud, flags.get("--resource-group"))
        case ["vm", "list"]:
            return _vms(cloud, flags.get("--resource-group"))
        case ["group", "list"]:
            with cloud.logged(Call("client", "az group list", "")):
                groups = (each for each in _readable(cloud, None) if each.type == GROUP)
                return [{"id": each.id, "name": each.name, "tags": each.inputs.get("tags")} for each in groups]
        case ["group", "delete"] if name := flags.get("--name"):
            return cloud.delete(GROUP, cloud.group_id(name), {})
        case [*group, "show"] if "--ids" in flags and _shows(" ".join(group), flags["--ids"]):
            return _show(cloud, flags["--ids"])
        case ["rest"] if found := _PERMISSIONS.fullmatch(flags.get("--url", "")):
            with cloud.logged(Call("client", "az rest", flags["--url"])):
                roles = cloud.caller.roles_at(found[1])
                return {"value": [{"actions": role.allowed, "notActions": role.excepted} for role in roles]}
    raise cloud.unknown(f"az {' '.join(words[:2])}")


def _shows(group: str, id_: str) -> bool:
    return group == "resource" or arm_type(id_).lower() == f"Microsoft.{_SHOWN.get(group)}".lower()


def _resources(cloud: Azure, group: str | None) -> list[Properties]:
    with cloud.logged(Call("client", "az resource list", _scope(cloud, group))):
        if group:
            cloud.read_group(group)
        return [_summary(each) for each in _readable(cloud, group) if _is_listed(each)]


def _vms(cloud: Azure, group: str | None) -> list[Properties]:
    with cloud.logged(Call("client", "az vm list", scope := _scope(cloud, group))):
        if group:
            cloud.require("Microsoft.Compute/virtualMachines/read", scope)
            cloud.existing_group(group)
        vms = (each for each in _readable(cloud, group) if each.type == VM)
        return [_summary(each) | {"hardwareProfile": each.inputs["hardwareProfile"]} for each in vms]


def _scope(cloud: Azure, group: str | None) -> str:
    return cloud.group_id(group) if group else f"/subscriptions/{cloud.account}"


def _readable(cloud: Azure, group: str | None) -> list[Record]:
    """Azure leaves out in silence what the caller may not read."""
    within = (each for key, each in cloud.store.records.items() if key.startswith(f"{_scope(cloud, group).lower()}/"))
    return [each for each in within if cloud.caller.may(_to_read(each.id), each.id)]


def _is_listed(record: Record) -> bool:
    return "/providers/" in record.id and record.type not in (ASSIGNMENT, SUBNET) and "/subnets/" not in record.key


def _to_read(id_: str) -> str:
    return f"{arm_type(id_)}/read"


def _summary(record: Record) -> Properties:
    # A child's name starts with its parent's.
    name = "/".join(record.id.rpartition("/providers/")[2].split("/")[2::2])
    return {"id": record.id, "name": name, "type": arm_type(record.id)}


def _show(cloud: Azure, id_: str) -> Properties:
    with cloud.logged(Call("client", "az show", id_)):
        cloud.require(_to_read(id_), id_)
        record = cloud.find(id_)
        shown = cloud.outputs(record) | _summary(record)
        if record.type == "disk" and "/virtualmachines/" in (record.parent or ""):
            shown["managedBy"] = cloud.find(str(record.parent)).id
        return shown
