"""Azure's entries in an exported Pulumi state."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lodger.azure import ids
from lodger.azure.boot import settings_in as settings_in
from lodger.plan.disks import DiskFacts, ExistingDisk
from lodger.plan.record import NodeRecord
from lodger.plan.stored import StoredResource, has_secret
from lodger.plan.survey import Located
from lodger.spec.layers import merge, value_at

VM_TYPE = "azure-native:compute:VirtualMachine"
DISK_TYPE = "azure-native:compute:Disk"
COMPUTE_TYPES: Sequence[str] = (VM_TYPE,)
RESTARTING_INPUTS: Sequence[str] = ("hardwareProfile",)
GROUP_TYPE = "azure-native:resources:ResourceGroup"
GROUP_TYPES: Sequence[str] = (GROUP_TYPE,)
REVOKES = re.compile(r"az role assignment delete ")
_SCHEDULE_TYPE = "azure-native:devtestlab:GlobalSchedule"


def as_refreshed(node: NodeRecord, vm: StoredResource) -> NodeRecord:
    """A node's addresses never change."""
    return node


def as_reported(inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    return merge(inputs, {"userData": None, "osProfile": {"customData": None}}) if "osProfile" in inputs else inputs


def scheduled_vms(entries: Sequence[StoredResource]) -> set[str]:
    # One whose replacement failed is deleted, but still in the state.
    existing = (each for each in entries if not each.awaits_replacement)
    schedules = (each.outputs for each in existing if each.type == _SCHEDULE_TYPE)
    return {str(each.get("targetResourceId")).lower() for each in schedules if each.get("status") == "Enabled"}


def existing_disk(id_: str, outputs: Mapping[str, Any], is_kept: bool) -> ExistingDisk:
    encryption = outputs.get("encryption") or {}
    facts = DiskFacts(
        name=id_.rpartition("/")[2].lower(),
        home=ids.group_of(id_),
        place=ids.place(outputs["location"], next(iter(outputs.get("zones") or ()), None)),
        gb=int(outputs["diskSizeGB"]),
        type=outputs["sku"]["name"],
        encryption=None if has_secret(encryption) else ids.comparable(encryption.get("diskEncryptionSetId") or ""),
    )
    return ExistingDisk(id_, facts, outputs.get("managedBy"), is_kept)


def identity_of(vm: StoredResource) -> str | None:
    given = value_at(vm.inputs, ("identity", "userAssignedIdentities"))
    return next((each for each in given or () if isinstance(each, str) and each.startswith("/")), None)


def located(entry: StoredResource, entries: Sequence[StoredResource]) -> Located:
    inputs, (pool, _, index) = entry.inputs, entry.key.rpartition("-")
    node = NodeRecord(name=inputs["vmName"], pool=pool, index=int(index), machine=inputs["hardwareProfile"]["vmSize"])
    # A VM is in the group of its NIC.
    return beside(inputs["networkProfile"]["networkInterfaces"][0]["id"], node)


def beside(id_: str, node: NodeRecord) -> Located:
    """In the group that holds the resource of that id."""
    group = "/".join(id_.split("/")[:5])
    return Located(node.model_copy(update={"id": ids.vm_id(group, node.name)}), "azure", zone=group.lower())


def has_failed(entry: StoredResource) -> bool:
    # A refresh drops `initErrors`.
    is_failed = entry.has_init_errors or entry.outputs.get("provisioningState") == "Failed"
    return entry.type == VM_TYPE and bool(is_failed)


def made_name(entry: StoredResource) -> str:
    # Of what stays, a group may have a name that the config gave it, and an extension always has the same.
    if entry.type.endswith(":RoleAssignment") or (entry.stays and entry.type != DISK_TYPE):
        return ""
    names = {key: each for key, each in entry.inputs.items() if key.endswith("Name") and isinstance(each, str)}
    if entry.type != GROUP_TYPE:
        names.pop("resourceGroupName", None)
    name = entry.cloud_name or next(iter(names.values()), "")
    return str(name).lower()


def name_in(entry: StoredResource) -> str:
    inputs = dict(entry.inputs)
    place = inputs.pop("resourceGroupName", None) or inputs.get("scope")
    names = [value for key, value in inputs.items() if key == "name" or key.endswith("Name")]
    return " in ".join([*names, *filter(None, [place])])
