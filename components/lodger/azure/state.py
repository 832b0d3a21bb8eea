"""Azure's entries in an exported Pulumi state."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lodger.azure import ids
from lodger.azure.boot import boot_data_in
from lodger.azure.boot import settings_in as settings_in
from lodger.node.upkeep.service import NAME
from lodger.plan.disks import DiskFacts, ExistingDisk
from lodger.plan.record import NodeRecord
from lodger.plan.secrets import has_secret
from lodger.plan.survey import Located
from lodger.spec.layers import value_at

VM_TYPE = "azure-native:compute:VirtualMachine"
DISK_TYPE = "azure-native:compute:Disk"
COMPUTE_TYPES: Sequence[str] = (VM_TYPE,)
GROUP_TYPE = "azure-native:resources:ResourceGroup"
REVOKES = re.compile(r"az role assignment delete ")
_SCHEDULE_TYPE = "azure-native:devtestlab:GlobalSchedule"


def as_refreshed(node: NodeRecord, vm: Mapping[str, Any]) -> NodeRecord:
    """A node's addresses never change."""
    return node


def boots_with_script(inputs: Mapping[str, Any]) -> bool:
    return NAME in boot_data_in(inputs)


def scheduled_vms(entries: Sequence[Mapping[str, Any]]) -> set[str]:
    # One whose replacement failed is deleted, but still in the state.
    existing = (each for each in entries if not each.get("pendingReplacement"))
    schedules = (each.get("outputs", {}) for each in existing if each["type"] == _SCHEDULE_TYPE)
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


def identity_of(vm: Mapping[str, Any]) -> str | None:
    given = value_at(vm, ("inputs", "identity", "userAssignedIdentities"))
    return next((each for each in given or () if isinstance(each, str) and each.startswith("/")), None)


def located(key: str, entry: Mapping[str, Any], entries: Sequence[Mapping[str, Any]]) -> Located:
    inputs, (pool, _, index) = entry["inputs"], key.rpartition("-")
    node = NodeRecord(name=inputs["vmName"], pool=pool, index=int(index), machine=inputs["hardwareProfile"]["vmSize"])
    return beside(inputs["networkProfile"]["networkInterfaces"][0]["id"], node)


def beside(nic_id: str, node: NodeRecord) -> Located:
    """A VM is in the group of its NIC."""
    group = "/".join(nic_id.split("/")[:5])
    return Located(node.model_copy(update={"id": ids.vm_id(group, node.name)}), "azure", zone=group.lower())


def has_failed(entry: Mapping[str, Any]) -> bool:
    # A refresh drops `initErrors`.
    is_failed = entry.get("initErrors") or value_at(entry, ("outputs", "provisioningState")) == "Failed"
    return entry["type"] == VM_TYPE and bool(is_failed)


def groups(entries: Sequence[Mapping[str, Any]]) -> dict[str, bool]:
    found = [each for each in entries if each["type"] == GROUP_TYPE and each.get("id")]
    deleted = {each["id"] for each in found if not _stays(each)}
    return {each["id"]: each["id"] in deleted for each in found}


def _stays(entry: Mapping[str, Any]) -> bool:
    return bool(entry.get("external") or entry.get("retainOnDelete"))


def made_name(entry: Mapping[str, Any]) -> str:
    # Of what stays, a group has a name that the config gave it, and an extension always the same.
    if entry["type"].endswith(":RoleAssignment") or (_stays(entry) and entry["type"] != DISK_TYPE):
        return ""
    names = {key: each for key, each in entry["inputs"].items() if key.endswith("Name") and isinstance(each, str)}
    if entry["type"] != GROUP_TYPE:
        names.pop("resourceGroupName", None)
    name = entry.get("id", "").rpartition("/")[2] or next(iter(names.values()), "")
    return str(name).lower()


def name_in(entry: Mapping[str, Any]) -> str:
    inputs = dict(entry["inputs"])
    place = inputs.pop("resourceGroupName", None) or inputs.get("scope")
    names = [value for key, value in inputs.items() if key == "name" or key.endswith("Name")]
    return " in ".join([*names, *filter(None, [place])])
