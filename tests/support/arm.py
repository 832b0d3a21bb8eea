"""Checks azure-native's inputs against Microsoft's JSON schemas for ARM templates."""

import json
import re
from functools import cache
from importlib import metadata

from jsonschema import Draft4Validator
from pydantic.alias_generators import to_camel
from referencing import Registry

from lodger.azure.resources import blueprint
from support.common import shared
from support.engine import kind

_COMPUTE, _NETWORK = "Microsoft.Compute.json", "Microsoft.Network.NRP.json"
_EXTENSIONS = "Microsoft.Compute.Extensions.json"

#: The schema's file, and its definition.
KINDS = {
    "ResourceGroup": ("Microsoft.Resources.json", "resourceGroups"),
    "RoleAssignment": ("Microsoft.Authorization.json", "roleAssignments"),
    "UserAssignedIdentity": ("Microsoft.ManagedIdentity.json", "userAssignedIdentities"),
    "VirtualNetwork": (_NETWORK, "virtualNetworks"),
    "NetworkSecurityGroup": (_NETWORK, "networkSecurityGroups"),
    "ApplicationSecurityGroup": (_NETWORK, "applicationSecurityGroups"),
    "PublicIPAddress": (_NETWORK, "publicIPAddresses"),
    "NatGateway": (_NETWORK, "natGateways"),
    "NetworkInterface": (_NETWORK, "networkInterfaces"),
    "AvailabilitySet": (_COMPUTE, "availabilitySets"),
    "ProximityPlacementGroup": (_COMPUTE, "proximityPlacementGroups"),
    "Disk": (_COMPUTE, "disks"),
    "GlobalSchedule": ("Microsoft.DevTestLab.json", "schedules"),
    "VirtualMachine": (_COMPUTE, "virtualMachines"),
    "VirtualMachineExtension": (_EXTENSIONS, "virtualMachines_extensions"),
}


@cache
def api_version(type_token):
    """The version that the installed SDK says it uses, so that a newer SDK is never held to older schemas."""
    _, module, name = type_token.split(":")
    file = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    source = metadata.distribution("pulumi_azure_native").locate_file(f"pulumi_azure_native/{module}/{file}.py")
    return re.search(r"Uses Azure REST API version ([\w-]+)", source.read_text())[1]


def _strict(schema):
    """Rejects unknown fields, and template expressions, which only a deployment would evaluate."""
    if isinstance(schema, list):
        return [_strict(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {
        key: {name: _strict(each) for name, each in value.items()} if key == "properties" else _strict(value)
        for key, value in schema.items()
    }
    choices = [each for each in schema.pop("oneOf", ()) if not each.get("$ref", "").endswith("/expression")]
    if choices:
        schema |= choices[0] if len(choices) == 1 else {"oneOf": choices}
    if schema.get("properties"):
        schema.setdefault("additionalProperties", False)
    return schema


@cache
def _document(version, file):
    document = _strict(json.loads(shared("reference", "arm-schemas", version, file).read_text()))
    definitions = document["definitions"]
    if "HardwareProfile" in definitions and file == _COMPUTE:
        # Microsoft stopped adding to this list of sizes before the A100.
        del definitions["HardwareProfile"]["properties"]["vmSize"]["enum"]
    if file == _EXTENSIONS:
        # This file lists only an extension's required fields. The main one has them all.
        required = definitions["genericExtension"]["required"]
        document["definitions"] = definitions = _document(version, _COMPUTE)["definitions"]
        fields = {**definitions["VirtualMachineExtensionProperties"], "required": required}
        document["resourceDefinitions"]["virtualMachines_extensions"]["properties"]["properties"] = fields
    return document


def _followed(schema, document):
    while reference := schema.get("$ref"):
        schema = document["definitions"][reference.removeprefix("#/definitions/")]
    return schema


def _nested(value, schema, document, reserved=()):
    """Undoes the provider's flattening: a field that its object lacks moves into `properties`."""
    schema = _followed(schema, document)
    if isinstance(value, list):
        return [_nested(item, schema.get("items", {}), document) for item in value]
    fields = schema.get("properties")
    if not isinstance(value, dict) or not fields:
        return value
    if isinstance(identities := value.get("userAssignedIdentities"), list):
        value = {**value, "userAssignedIdentities": {id_: {} for id_ in identities}}
    if "properties" in fields:
        inner = {key: item for key, item in value.items() if key not in fields or key in reserved}
        value = {key: item for key, item in value.items() if key not in inner}
        if inner or "properties" in schema.get("required", ()):
            value["properties"] = inner
    return {key: _nested(item, fields.get(key, {}), document) for key, item in value.items()}


def _schema_of(resource_kind, version):
    file, name = KINDS[resource_kind]
    document = _document(version, file)
    return document["resourceDefinitions"].get(name) or document["subscription_resourceDefinitions"][name], document


def arm_body(call):
    """It goes by the schemas alone, so that it can prove the template of the live checks wrong."""
    schema, document = _schema_of(kind(call.type), api_version(call.type))
    naming = blueprint.KINDS[kind(call.type)].name_inputs or ("scope", "role_assignment_name")
    in_url = ["resourceGroupName", *(to_camel(each.rstrip("_")) for each in naming)]
    inputs = {key: value for key, value in call.inputs.items() if key not in in_url}
    envelope = {
        "name": call.inputs[in_url[-1]],
        "type": schema["properties"]["type"]["enum"][0],
        "apiVersion": api_version(call.type),
    }
    return _nested(inputs, schema, document, reserved=envelope) | envelope


def complaints(call):
    return body_complaints(kind(call.type), arm_body(call))


def body_complaints(resource_kind, body):
    schema, document = _schema_of(resource_kind, body["apiVersion"])
    root = {**schema, "definitions": document["definitions"]}
    # An empty registry, so that no reference is ever fetched.
    validator = Draft4Validator(root, registry=Registry())
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(body)]
