"""GCP's entries in an exported Pulumi state."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lodger.gcp import ids
from lodger.gcp.boot import settings_in as settings_in
from lodger.gcp.machines import traits
from lodger.gcp.tpus import chips_of
from lodger.plan.disks import DiskFacts, ExistingDisk
from lodger.plan.record import NodeRecord, QueuedPoolRecord, TpuRecord
from lodger.plan.stored import StoredResource, has_secret
from lodger.plan.survey import Located

VM_TYPE = "gcp:compute/instance:Instance"
DISK_TYPE = "gcp:compute/disk:Disk"
COMPUTE_TYPES: Sequence[str] = (VM_TYPE, "gcp:compute/instanceGroupManager:InstanceGroupManager")
RESTARTING_INPUTS: Sequence[str] = ("machineType", "serviceAccount")
GROUP_TYPES: Sequence[str] = ()
REVOKES = re.compile(r"gcloud [a-z -]+ (remove-iam-policy-binding|delete) ")


def as_refreshed(node: NodeRecord, vm: StoredResource) -> NodeRecord:
    cards = vm.outputs.get("networkInterfaces")
    if not isinstance(cards, list) or not cards[0].get("accessConfigs"):
        return node
    address = cards[0]["accessConfigs"][0].get("natIp")
    # A stopped public node has no way in: its private address is not one.
    return node.model_copy(update={"public_ip": address} if address else {"public_ip": None, "private_ip": None})


def as_reported(inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    return inputs


def scheduled_vms(entries: Sequence[StoredResource]) -> set[str]:
    """The node script keeps the time here."""
    return set()


def existing_disk(id_: str, outputs: Mapping[str, Any], is_kept: bool) -> ExistingDisk:
    _, project, _, zone, _, name = id_.split("/")
    encryption = outputs.get("diskEncryptionKey") or {}
    is_hidden = has_secret(encryption.get("kmsKeySelfLink", encryption))
    key = None if is_hidden else ids.key_path(encryption.get("kmsKeySelfLink") or "")
    facts = DiskFacts(name, project, zone, int(outputs["size"]), outputs["type"].rpartition("/")[2], key)
    return ExistingDisk(id_, facts, next(map(ids.relative, outputs.get("users") or ()), None), is_kept)


def identity_of(vm: StoredResource) -> None:
    """An instance has at most one service account, which is its default."""


def located(entry: StoredResource, entries: Sequence[StoredResource]) -> Located:
    inputs, (pool, _, index) = entry.inputs, entry.key.rpartition("-")
    name, project, zone = inputs["name"], inputs["project"], inputs["zone"]
    if entry.type == VM_TYPE:
        return in_zone(NodeRecord(name=name, pool=pool, index=int(index), machine=inputs["machineType"]), project, zone)
    template = inputs["versions"][0]["instanceTemplate"].rpartition("/")[2]
    # The request has its group's name. Either may have left the state already.
    count, machine = _input_of(entries, name, "resizeBy") or 1, _input_of(entries, template, "machineType") or ""
    tpu = None
    if inputs.get("targetSizePolicies"):
        count = int(inputs.get("targetSize") or 1)
        tpu = TpuRecord(chips=chips_of(machine) or 0, hosts=count if inputs.get("resourcePolicies") else 1)
    return Located(QueuedPoolRecord(pool=pool, count=count, machine=machine, tpu=tpu, group=name), "gcp", project, zone)


def _input_of(entries: Sequence[StoredResource], name: str, key: str) -> Any:
    named = (each.inputs for each in entries if each.inputs.get("name") == name)
    return next((inputs[key] for inputs in named if key in inputs), None)


def in_zone(node: NodeRecord, project: str, zone: str) -> Located:
    facts = {
        "id": f"projects/{project}/zones/{zone}/instances/{node.name}",
        "local_ssd": traits(node.machine).local_ssd,
        "tpu": TpuRecord(chips=chips) if (chips := chips_of(node.machine)) else None,
    }
    return Located(node.model_copy(update=facts), "gcp", project, zone)


def has_failed(entry: StoredResource) -> bool:
    return entry.type in COMPUTE_TYPES and entry.has_init_errors


def made_name(entry: StoredResource) -> str:
    inputs = entry.inputs
    name = entry.id or inputs.get("name") or inputs.get("accountId")
    return name.rpartition("/")[2].partition("@")[0] if isinstance(name, str) and "member" not in inputs else ""


def name_in(entry: StoredResource) -> str:
    inputs = entry.inputs
    name = (
        f"{inputs['role']} for {inputs['member']}" if "member" in inputs else inputs.get("name") or inputs["accountId"]
    )
    return " in ".join([name, *(inputs[key] for key in ("bucket", "zone", "region", "project") if key in inputs)])
