"""Asks Azure what is left of a stack, and what else lies in a group that destroy would delete.

Azure answers a list with what the caller may read, and refuses only a caller who may not read the group.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from lodger.azure import ids
from lodger.azure.group import generated_name
from lodger.azure.prices import disk_hourly_of
from lodger.azure.state import DISK_TYPE, GROUP_TYPE, VM_TYPE, groups
from lodger.errors import LodgerError
from lodger.plan.leftovers import Leftover, Listing, Sought, in_order, is_data_disk
from lodger.plan.stored import StoredResource
from lodger.spec.layers import value_at
from lodger.system.programs import call_for_json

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


_VM, _DISK, _GROUP = _Kind("VM", "vm"), _Kind("disk", "disk"), "resource group"
_DISKS = "microsoft.compute/disks"
#: All that Lodger names, in an order in which it can be deleted.
_KINDS = {
    "microsoft.devtestlab/schedules": _Kind("shutdown schedule", "resource", ("--api-version", "2018-09-15")),
    "microsoft.compute/virtualmachines": _VM,
    _DISKS: _DISK,
    "microsoft.compute/availabilitysets": _Kind("availability set", "vm availability-set"),
    "microsoft.compute/proximityplacementgroups": _Kind("proximity placement group", "ppg"),
    "microsoft.network/networkinterfaces": _Kind("network interface", "network nic"),
    "microsoft.network/virtualnetworks": _Kind("virtual network", "network vnet"),
    "microsoft.network/natgateways": _Kind("NAT gateway", "network nat gateway"),
    "microsoft.network/publicipaddresses": _Kind("public address", "network public-ip"),
    "microsoft.network/networksecuritygroups": _Kind("network security group", "network nsg"),
    ids.IDENTITY.lower(): _Kind("managed identity", "identity"),
}


def leftovers(sought: Sought) -> Listing:
    listing = Listing()
    # A list may lack a disk that is new, or that the caller may not read, and a kept one must not bill unseen.
    kept = (each.id for each in sought.kept(DISK_TYPE))
    listed: dict[str, Mapping[str, Any]] = {
        id_.lower(): {"id": id_, "name": id_.rpartition("/")[2], "type": _DISKS} for id_ in kept
    }
    places = _places(sought)
    # Only with a unique id do the names mean this stack in a group that it is not known to have used.
    everywhere = [(subscription, None) for subscription in dict(places)] if sought.is_unique else []
    for subscription, group in (*places, *everywhere):
        try:
            resources = _list(subscription, group)
            if group and resources is not None and _should_be_gone(sought, group):
                listing.found.append(_left_group(subscription, group))
        except LodgerError as error:
            listing.unknown[f"the resource group {group}" if group else "other resource groups"] = str(error)
            continue
        listed |= {each["id"].lower(): each for each in resources or () if _has_own_name(sought, each)}
    with ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
        listing.found += filter(None, threads.map(partial(_confirmed, sought), listed.values()))
    listing.found = in_order(listing.found, [*(each.name for each in _KINDS.values()), _GROUP])
    return listing


def _left_group(subscription: str | None, group: str) -> Leftover:
    """The id may go into the state, so it must be Azure's own, to the letter."""
    id_ = call_for_json(["az", "group", "show", "--name", group, *_in(subscription), "--output", "json"])["id"]
    return Leftover(id_, _GROUP, shlex.join(["az", "group", "delete", "--name", group, *_in(ids.subscription_of(id_))]))


def kept_disk(entry: StoredResource) -> Leftover:
    return _disk(entry.id, {**entry.inputs, **entry.outputs}, is_kept=True)


def _disk(id_: str, facts: Mapping[str, Any], *, is_kept: bool) -> Leftover:
    gb = facts.get("diskSizeGB") or facts.get("diskSizeGb")  # The second is that of an older az.
    command = shlex.join(_DISK.command("delete", id_))
    return Leftover(id_, _DISK.name, command, gb and int(gb), is_kept, disk_hourly_of({**facts, "diskSizeGB": gb}))


def strangers(sought: Sought, entries: Sequence[StoredResource]) -> list[str]:
    doomed = [id_ for id_, is_deleted in groups(entries).items() if is_deleted]
    contents = {group: _list(ids.subscription_of(group), ids.group_of(group)) for group in doomed}
    resources = [each for listed in contents.values() for each in listed or ()]
    own = {*_deleted_by_destroy(entries)}
    own |= {each["id"].lower() for each in resources if _has_own_name(sought, each) and not _is_kept(sought, each)}
    # A child, such as the extension that a policy gives a VM, cannot outlive its parent.
    others = [each for each in resources if own.isdisjoint((each["id"].lower(), _top(each["id"].lower())))]
    found = [each["id"] for each in others if each["type"].lower() not in _KINDS or _shown(each) is not None]
    for group, listed in contents.items():
        if not found and listed is not None and not _may_read_all(group):
            raise LodgerError(f"Azure lists only what you may read, and in {ids.group_of(group)} that is not all.")
    return sorted(found)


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


def _should_be_gone(sought: Sought, group: str) -> bool:
    for id_, is_deleted in groups(sought.entries).items():
        if ids.group_of(id_) == group:
            return is_deleted
    is_named = sought.plan and str(sought.plan.spec.azure.resource_group).lower() == group
    return sought.has_suffix(group) and not is_named


def _list(subscription: str | None, group: str | None) -> list[Mapping[str, Any]] | None:
    """None if there is no such group."""
    within = ["--resource-group", group] if group else []
    try:
        return list(call_for_json(["az", "resource", "list", *within, *_in(subscription), "--output", "json"]))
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


def _deleted_by_destroy(entries: Sequence[StoredResource]) -> Iterator[str]:
    """In lower case, and with the boot disks, which the state lacks."""
    for entry in entries:
        if entry.id and not entry.stays:
            yield entry.id.lower()
            disk = value_at(entry.outputs, ("storageProfile", "osDisk", "name"))
            if entry.type == VM_TYPE and isinstance(disk, str):
                yield f"{entry.id.rsplit('/', 2)[0]}/disks/{disk}".lower()


def _top(id_: str) -> str:
    """The id of the resource in the group that this one is, or is a child of."""
    return "/".join(id_.split("/")[:9])


def _may_read_all(group: str) -> bool:
    url = f"{group}/providers/Microsoft.Authorization/permissions?api-version=2022-04-01"
    held = call_for_json(["az", "rest", "--url", url, "--output", "json"])["value"]
    return any(action.lower() in ("*", "*/read") for each in held for action in each["actions"])
