"""Turns a blueprint's declarations into an ARM template, which Azure validates and nobody deploys."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from lodger.azure import ids
from lodger.azure.live_checks.writes import Writes
from lodger.azure.permissions import KINDS
from lodger.plan.blueprint import Declaration
from lodger.plan.deferred import Ref, Source, evaluate

Json = dict[str, Any]

_COMPUTE, _NETWORK = "2024-11-01", "2024-05-01"
#: The API version that the provider uses, and the inputs that name the resource, its parent first.
SENT_AS = {
    "ResourceGroup": ("2024-03-01", "resource_group_name"),
    "UserAssignedIdentity": ("2023-01-31", "resource_name_"),
    "VirtualNetwork": (_NETWORK, "virtual_network_name"),
    "NetworkSecurityGroup": (_NETWORK, "network_security_group_name"),
    "ApplicationSecurityGroup": (_NETWORK, "application_security_group_name"),
    "PublicIPAddress": (_NETWORK, "public_ip_address_name"),
    "NatGateway": (_NETWORK, "nat_gateway_name"),
    "NetworkInterface": (_NETWORK, "network_interface_name"),
    "AvailabilitySet": (_COMPUTE, "availability_set_name"),
    "ProximityPlacementGroup": (_COMPUTE, "proximity_placement_group_name"),
    "Disk": ("2024-03-02", "disk_name"),
    "GlobalSchedule": ("2018-09-15", "name"),
    "VirtualMachine": (_COMPUTE, "vm_name"),
    "VirtualMachineExtension": (_COMPUTE, "vm_name vm_extension_name"),
}
DEPLOYMENTS_VERSION = "2024-11-01"
_MAX_RESOURCES = 800
#: Under Azure's 4 MB, which counts the template as it has expanded it.
_MAX_BYTES = 3_000_000

_SPELLINGS = {
    "disk_size_gb": "diskSizeGB",
    "private_ip_allocation_method": "privateIPAllocationMethod",
    "public_ip_address": "publicIPAddress",
    "public_ip_allocation_method": "publicIPAllocationMethod",
}
#: The provider's inputs are flat. To Azure, all fields but these lie under `properties`.
_OUTER = ("id", "name", "location", "tags", "zones", "sku", "plan", "identity")
_SUB_RESOURCES = ("subnets", "security_rules", "ip_configurations", "network_interfaces")
#: Large, and nothing that is validated depends on them.
_BOOT_DATA = ("custom_data", "user_data")


def validation_request(writes: Writes, subscription: str) -> tuple[str, Json]:
    """The scope to validate at, and the body. A new group is validated with its members, at the subscription."""
    group_id = ids.in_subscription(writes.group_id, subscription)
    members = _deployment("deploymentTemplate", list(_within_limits(_members(writes, group_id))))
    if writes.new_group is None:
        return group_id, members
    group = resource(writes.new_group, group_id)
    nested = {"type": "Microsoft.Resources/deployments", "apiVersion": DEPLOYMENTS_VERSION, "name": "members"}
    nested_in_group = {**nested, **members, "resourceGroup": group["name"], "dependsOn": [group["name"]]}
    outer = _deployment("subscriptionDeploymentTemplate", [group, nested_in_group])
    return ids.SUBSCRIPTION, {**outer, "location": writes.plan.region}


def resource(declaration: Declaration, group_id: str) -> Json:
    version, name_inputs = SENT_AS[declaration.kind]
    in_url = ("resource_group_name", *name_inputs.split())
    inputs = {key: value for key, value in declaration.inputs.items() if key not in (*in_url, *_BOOT_DATA)}
    body = _nested(evaluate(inputs, lambda source: _output(source, group_id)))
    if declaration.kind == "UserAssignedIdentity":
        del body["properties"]  # It has none, whereas some other types demand even an empty one.
    is_group = declaration.kind == "ResourceGroup"
    arm_type = "Microsoft.Resources/resourceGroups" if is_group else KINDS[declaration.kind].arm_type
    name = "/".join(_names(declaration.kind, declaration.inputs, group_id))
    return {"type": arm_type, "apiVersion": version, "name": name, **body}


def _deployment(schema: str, resources: list[Json]) -> Json:
    date = "2019-04-01" if schema == "deploymentTemplate" else "2018-05-01"
    url = f"https://schema.management.azure.com/schemas/{date}/{schema}.json#"
    template = {"$schema": url, "contentVersion": "1.0.0.0", "resources": resources}
    return {"properties": {"mode": "Incremental", "template": template}}


def _members(writes: Writes, group_id: str) -> Iterator[Json]:
    """One of each kind and pool comes first, and then the VMs, so that a template that is cut short still tells."""
    vms = {vm.declaration: vm for vm in writes.vms}
    # A role assignment is left out: its principal is not known yet, and its permission is checked apart.
    sent = [each for each in writes.declarations if each.kind in SENT_AS]
    samples = {(each.kind, each in vms and vms[each].pool.name): each for each in sent}
    for each in dict.fromkeys([*samples.values(), *sent]):
        body = resource(each, group_id)
        yield _as_another_vm(body) if each in vms and vms[each].old else body


def _as_another_vm(body: Json) -> Json:
    """Under a name that exists, Azure would judge an update, and refuse a new zone or image as one."""
    for named in (body, body["properties"]["storageProfile"]["osDisk"]):
        named["name"] = named["name"][:-1] + ("1" if named["name"].endswith("0") else "0")
    return body


def _within_limits(resources: Iterator[Json]) -> Iterator[Json]:
    size = 0
    for count, each in enumerate(resources):
        size += len(json.dumps(each))
        if count == _MAX_RESOURCES or size > _MAX_BYTES:
            return
        yield each


def _names(kind: str, inputs: Json, group_id: str) -> list[str]:
    return [evaluate(inputs[key], lambda source: _output(source, group_id)) for key in SENT_AS[kind][1].split()]


def _output(source: Source, group_id: str) -> str:
    """Inputs refer only to the ids and names of other resources, which follow from their own inputs."""
    assert isinstance(source, Ref), "the preflight has filled in the caller's Outputs"
    kind = source.resource.resource_class.rpartition(".")[2]
    if kind == "ResourceGroup":
        return group_id
    [name] = _names(kind, source.resource.inputs, group_id)
    return {"name": name, "id": f"{group_id}/providers/{KINDS[kind].arm_type}/{name}"}[source.attribute]


def _nested(flat: Json) -> Json:
    fields: Json = _spelled(flat)
    inner = {key: fields.pop(key) for key in list(fields) if key not in _OUTER}
    return {**fields, "properties": inner}


def _spelled(value: Any, key: str = "") -> Any:
    if key == "tags":
        return {_spelled(name): _spelled(text) for name, text in value.items()}
    if key == "user_assigned_identities":
        return {id_: {} for id_ in value}
    if isinstance(value, list):
        return [_nested(item) if key in _SUB_RESOURCES else _spelled(item) for item in value]
    if isinstance(value, dict):
        given = ((name, item) for name, item in value.items() if item is not None and name not in _BOOT_DATA)
        return {_SPELLINGS.get(name) or to_camel(name): _spelled(item, name) for name, item in given}
    # Azure would evaluate text in brackets.
    return f"[{value}" if isinstance(value, str) and value.startswith("[") and value.endswith("]") else value
