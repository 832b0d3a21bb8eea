"""Lists, stops and starts a stack's resources with `az`, and deletes its generated groups once they are empty.

Azure answers a list with what the caller may read, and refuses only a caller who may not read the group.


Given several ids, az exits with 0 as long as one succeeds. Only a call with a single id tells that it failed.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from lodger.azure import ids
from lodger.azure.catalog.prices import disk_hourly_of
from lodger.azure.deployed.state import DISK_TYPE, GROUP_TYPE, beside
from lodger.azure.resources.boot import SETTINGS_SOURCE as SETTINGS_SOURCE
from lodger.azure.resources.disks import LOCAL_DEVICES
from lodger.azure.resources.group import generated_name
from lodger.errors import LodgerError
from lodger.model.live import (
    FAILED,
    RUNNING,
    STOPPED,
    Leftover,
    Listing,
    Located,
    Sought,
    Survey,
    Vm,
    in_order,
    is_data_disk,
)
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.model.stored import StoredResource
from lodger.system import programs
from lodger.system.programs import call, call_for_json, require

IS_GONE = re.compile(r"Resource(Group)?NotFound")
#: As many as az itself works on at once.
CALLS_AT_ONCE = 10


@dataclass(frozen=True)
class _Kind:
    name: str
    #: The words of az before `show` and `delete`.
    words: str
    flags: tuple[str, ...] = ()

    def command(self, verb: str, id_: str) -> list[str]:
        return ["az", *self.words.split(), verb, "--ids", id_, *self.flags]


_DISK = _Kind("disk", "disk")
_DISKS = "microsoft.compute/disks"
#: All that Lodger names, in an order in which it can be deleted.
_KINDS = {
    "microsoft.devtestlab/schedules": _Kind("shutdown schedule", "resource", ("--api-version", "2018-09-15")),
    "microsoft.compute/virtualmachines": _Kind("VM", "vm"),
    _DISKS: _DISK,
    "microsoft.compute/availabilitysets": _Kind("availability set", "vm availability-set"),
    "microsoft.compute/proximityplacementgroups": _Kind("proximity placement group", "ppg"),
    "microsoft.network/networkinterfaces": _Kind("network interface", "network nic"),
    "microsoft.network/virtualnetworks": _Kind("virtual network", "network vnet"),
    "microsoft.network/natgateways": _Kind("NAT gateway", "network nat gateway"),
    "microsoft.network/publicipaddresses": _Kind("public address", "network public-ip"),
    "microsoft.network/networksecuritygroups": _Kind("network security group", "network nsg"),
    "microsoft.network/applicationsecuritygroups": _Kind("application security group", "network asg"),
    ids.IDENTITY.lower(): _Kind("managed identity", "identity"),
}


def leftovers(sought: Sought) -> Listing:
    listing = Listing()
    # A list may lack a disk that is new, or that the caller may not read, and a kept one must not bill unseen.
    kept = (each.id for each in sought.kept(DISK_TYPE))
    listed: dict[str, Mapping[str, Any]] = {
        id_.lower(): {"id": id_, "name": id_.rpartition("/")[2], "type": _DISKS} for id_ in kept
    }
    for subscription, group in _scopes(sought):
        try:
            resources = _list(subscription, group)
        except LodgerError as error:
            listing.unknown[f"the resource group {group}" if group else "other resource groups"] = str(error)
            continue
        listed |= {each["id"].lower(): each for each in resources or () if _has_own_name(sought, each)}
    with ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
        listing.found += filter(None, threads.map(partial(_confirmed, sought), listed.values()))
    listing.found = in_order(listing.found, [each.name for each in _KINDS.values()])
    return listing


def search(sought: Sought) -> Iterator[Located]:
    def vms_in(scope: tuple[str | None, str | None]) -> list[Mapping[str, Any]]:
        try:
            return _list(*scope, of="vm") or []
        except LodgerError:
            # A guest may be refused the whole subscription, and can then have no VMs elsewhere in it either.
            if scope[1] is None:
                return []
            raise

    with ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
        vms = [vm for listed in threads.map(vms_in, _scopes(sought)) for vm in listed if sought.owns(vm["name"])]
    return (beside(vm["id"], sought.node_named(vm["name"], vm["hardwareProfile"]["vmSize"])) for vm in vms)


def kept_disk(entry: StoredResource) -> Leftover:
    return _disk(entry.id, {**entry.inputs, **entry.outputs}, is_kept=True)


def _disk(id_: str, facts: Mapping[str, Any], *, is_kept: bool) -> Leftover:
    gb = facts.get("diskSizeGB") or facts.get("diskSizeGb")  # The second is that of an older az.
    command = shlex.join(_DISK.command("delete", id_))
    return Leftover(id_, _DISK.name, command, gb and int(gb), is_kept, disk_hourly_of({**facts, "diskSizeGB": gb}))


def remove_empty_groups(sought: Sought, doomed: Sequence[StoredResource]) -> Iterator[str]:
    groups = {each.id.lower(): each.id for each in doomed if each.type == GROUP_TYPE}
    try:
        groups |= {id_.lower(): id_ for id_ in _generated_groups(sought)}
    except LodgerError as error:
        yield f"Lodger could not look for a resource group that the stack generated. One costs nothing. {error}"
    if sought.plan and isinstance(named := sought.plan.spec.azure.resource_group, str):
        groups = {key: id_ for key, id_ in groups.items() if ids.group_of(id_) != named.lower()}
    for id_ in groups.values():
        name, subscription = ids.group_of(id_), ids.subscription_of(id_)
        try:
            if (listed := _list(subscription, name)) is not None:
                _require_empty(sought, id_, listed)
                programs.call(["az", "group", "delete", "--name", name, *_in(subscription), "--yes"])
                yield f"Deleted the resource group {name}, which was empty."
        except LodgerError as error:
            yield f"The resource group {name} stays, and costs nothing. {error}"


def _generated_groups(sought: Sought) -> Iterator[str]:
    """Also those that a move or a destroy has left, which the state no longer holds."""
    places = _places(sought)
    if not sought.is_unique and not any(sought.has_suffix(group) for _, group in places):
        return
    for subscription in dict(places):
        for group in call_for_json(["az", "group", "list", *_in(subscription), "--output", "json"]):
            name, mark = group["name"].lower(), (group.get("tags") or {}).get(ids.OWNER_TAG, "")
            is_marked = any(mark.endswith(f"/{each.suffix}") and each.made(name) for each in sought.names)
            if is_marked and (sought.is_unique or (subscription, name) in places):
                yield group["id"]


def _require_empty(sought: Sought, group: str, listed: Sequence[Mapping[str, Any]]) -> None:
    """Azure has no call that deletes a group only if it is empty."""
    # A child, such as the extension that a policy gives a VM, cannot outlive its parent.
    tops = {_top(each["id"]) for each in listed}
    # The list may lack a disk that is new.
    tops |= {each.id for each in sought.kept(DISK_TYPE) if ids.group_of(each.id) == ids.group_of(group)}
    with ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
        held = sorted({id_.rpartition("/")[2] for id_ in threads.map(_if_there, tops) if id_})
    if held:
        raise LodgerError(f"It holds {', '.join(held)}.")
    if not _may_read_all(group):
        raise LodgerError("Azure lists only what you may read, so it may not be empty.")


def _if_there(id_: str) -> str | None:
    type_ = "/".join(id_.lower().split("/")[6:8])
    return id_ if type_ not in _KINDS or _shown({"id": id_, "type": type_}) is not None else None


def _scopes(sought: Sought) -> list[tuple[str | None, str | None]]:
    """Only with a unique id do the names mean this stack in a group that it is not known to have used."""
    places = _places(sought)
    return [*places, *((subscription, None) for subscription in dict(places) if sought.is_unique)]


def _places(sought: Sought) -> list[tuple[str | None, str]]:
    """Each group that the state or the config has, with its subscription. None stands for az's own."""
    stored = [each.id for each in sought.entries if each.type == GROUP_TYPE and each.id]
    places: list[tuple[str | None, str]] = [(ids.subscription_of(each), ids.group_of(each)) for each in stored]
    # The provider takes this variable before az's choice, and az ignores it.
    last_used = places[0][0] if places else os.environ.get("ARM_SUBSCRIPTION_ID")
    subscription = sought.config.get(ids.SUBSCRIPTION_KEY) or last_used
    named = [each.inputs.get("resourceGroupName") for each in sought.entries if not each.id]
    if sought.plan:
        named.append(sought.plan.spec.azure.resource_group or generated_name(sought.plan))
    return list(dict.fromkeys([*places, *((subscription, each.lower()) for each in named if isinstance(each, str))]))


def _list(subscription: str | None, group: str | None, of: str = "resource") -> list[Mapping[str, Any]] | None:
    """None if there is no such group."""
    within = ["--resource-group", group] if group else []
    try:
        return list(call_for_json(["az", of, "list", *within, *_in(subscription), "--output", "json"]))
    except LodgerError as error:
        if group and IS_GONE.search(str(error)):
            return None
        raise


def _in(subscription: str | None) -> list[str]:
    return ["--subscription", subscription] if subscription else []


def _has_own_name(sought: Sought, resource: Mapping[str, Any]) -> bool:
    """The type counts too, since a snapshot often has the name of its disk."""
    return resource["type"].lower() in _KINDS and sought.owns(resource["name"].removeprefix("shutdown-computevm-"))


def _is_kept(sought: Sought, resource: Mapping[str, Any]) -> bool:
    return _KINDS[resource["type"].lower()] is _DISK and sought.keeps_disk(resource["id"])


def _shown(resource: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """None if it is gone: Azure's list lags minutes behind a delete."""
    try:
        command = _KINDS[resource["type"].lower()].command("show", resource["id"])
        return dict(call_for_json([*command, "--output", "json"]))
    except LodgerError as error:
        return None if IS_GONE.search(str(error)) else resource


def _confirmed(sought: Sought, resource: Mapping[str, Any]) -> Leftover | None:
    kind, shown = _KINDS[resource["type"].lower()], _shown(resource)
    if shown is None:
        return None
    if kind is not _DISK:
        return Leftover(resource["id"], kind.name, shlex.join(kind.command("delete", resource["id"])))
    is_kept = _is_kept(sought, resource)
    # A boot disk goes with its VM.
    if shown.get("managedBy") and not (is_kept or is_data_disk(resource["name"])):
        return None
    return _disk(resource["id"], shown, is_kept=is_kept)


def _top(id_: str) -> str:
    """The id of the resource in the group that this one is, or is a child of."""
    return "/".join(id_.split("/")[:9])


def _may_read_all(group: str) -> bool:
    url = f"{group}/providers/Microsoft.Authorization/permissions?api-version=2022-04-01"
    held = call_for_json(["az", "rest", "--url", url, "--output", "json"])["value"]
    return any(
        {"*", "*/read"} & {action.lower() for action in role["actions"]}
        and not any(action.lower().endswith(("*", "/read")) for action in role.get("notActions") or ())
        for role in held
    )


PROGRAM = "az"
SIGN_IN = "az login"
KEEPS_ADDRESSES = True
ERASED_DEVICES: Sequence[str] = (*LOCAL_DEVICES, "/dev/disk/azure/resource", "/dev/disk/cloud/azure_resource")

#: What Azure calls stopped is only powered off.
_POWER = {"running": RUNNING, "deallocated": STOPPED, "stopped": "off, still billing"}


def list_vms(record: ClusterRecord) -> dict[str, Vm]:
    vms: dict[str, Vm] = {}
    if len(record.nodes) > 1:
        with suppress(LodgerError):
            vms = _views(record.nodes)
    # One that the answer lacks is gone only if Azure says so.
    for node in [node for node in record.nodes if node.name not in vms]:
        try:
            vms |= _views([node])
        except LodgerError as error:
            if not IS_GONE.search(str(error)):
                raise
    return vms


def survey(record: ClusterRecord) -> Survey:
    return Survey.of(record, list_vms(record), granted=(), requests={})


def _views(nodes: Sequence[NodeRecord]) -> dict[str, Vm]:
    ids = [node.id for node in nodes]
    answer = call_for_json([PROGRAM, "vm", "get-instance-view", "--ids", *ids, "--output", "json"])
    # Azure does not keep the letter case of ids.
    names = {node.id.lower(): node.name for node in nodes}
    vms = {}
    for view in answer if isinstance(answer, list) else [answer]:
        codes = [status["code"] for status in view["instanceView"].get("statuses") or ()]
        power = next((code.removeprefix("PowerState/") for code in codes if code.startswith("PowerState/")), "unknown")
        has_failed = any(code.lower().startswith("provisioningstate/failed") for code in codes)
        vms[names[view["id"].lower()]] = Vm(FAILED if has_failed else _POWER.get(power, power))
    return vms


def stop(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    _on_each("deallocate", nodes)


def start(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    _on_each("start", nodes)


def _on_each(action: str, nodes: Sequence[NodeRecord]) -> None:
    def failure_of(node: NodeRecord) -> str | None:
        try:
            call([PROGRAM, "vm", action, "--ids", node.id])
        except LodgerError as error:
            return f"{node.key}: {error}"
        return None

    require(PROGRAM)
    with ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
        failures = list(filter(None, threads.map(failure_of, nodes)))
    if failures:
        raise LodgerError("\n".join([f"{len(failures)} of {len(nodes)} did not {action}:", *failures]))


def tunnel(record: ClusterRecord, node: NodeRecord) -> None:
    return None
