"""Has Azure validate what the run would create, as an ARM template that nobody deploys.

A pass proves nothing. Only a refusal that is known here is a no: any other may be about the template itself.
"""

import json
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
from pydantic import Field, ValidationError
from pydantic.alias_generators import to_camel

from lodger.azure import ids
from lodger.azure.catalog.rules import shortage_in
from lodger.azure.preflight import checks, quota
from lodger.azure.preflight.arm import Arm, Found, Refusal, Reply
from lodger.azure.preflight.changes import Writes, setting_of
from lodger.azure.resources.blueprint import KINDS
from lodger.errors import Finding, Topic
from lodger.model.blueprint import Declaration
from lodger.model.deferred import Ref, Source, evaluate
from lodger.system.http import CannotTellError, StatusError

#: A pattern for what the policy evaluated, the setting, and the fix. The first that matches wins.
_SETTINGS = (
    (r"^tags(?:\['?|\.)([^]']+)", "tags", "Set tags.{0} as it demands."),
    (r"^location$", "region", "Set a region that it allows."),
    (r"vmSize|virtualMachines/sku\.name", "pools.machine", "Set a machine that it allows."),
    (r"imageReference|/image(Publisher|Offer|Sku|Id)", "pools.image", "Set an image that it allows."),
    (r"encryptionAtHost", "azure.encryption_at_host", "Set it to true."),
    (r"diskEncryptionSet", "azure.disk_encryption_set", "Set it to one that the policy allows."),
    (r"securityType|uefiSettings", "azure.trusted_launch", "Set it to true."),
    (r"securityRules", "ssh.allow_from", "Narrow it, or ports."),
    (r"networkSecurityGroup\b", "firewall", "Set it to true."),
    (r"routeTable\b", "azure.route_table", "Set it to the table that the policy demands."),
    (r"publicIpAddress|natGateway", "public_ips", "Set it to none, with azure.subnet or azure.route_table."),
    (r"virtualNetworks|subnet", "azure.subnet", "Set it to a subnet that you may use."),
)


class _Expression(Reply):
    expression: str = ""
    path: str = ""
    expression_value: object = None

    @property
    def subjects(self) -> list[str]:
        return [str(self.expression_value)] if self.path == "type" else [self.path, self.expression]


class _Evaluation(Reply):
    evaluated_expressions: list[_Expression] = Field(default_factory=list)
    reason: str | None = None


class _Violation(Reply):
    policy_assignment_id: str
    policy_assignment_display_name: str | None = None
    #: Set for one policy of an initiative.
    policy_definition_reference_id: str | None = None
    evaluation_details: _Evaluation = Field(default_factory=_Evaluation)


def refused_by_policy(arm: Arm, writes: Writes, refusal: Refusal) -> Found:
    """One obstacle for each policy, however many resources it denies."""
    found = Found()
    for each in refusal.additional_info or ():
        with suppress(ValidationError):
            found |= _explained(arm, writes, _Violation.model_validate(each.info))
    said = f"{refusal.code}: {refusal.message} Change what it objects to, or ask an administrator for an exemption."
    return found or {"policy": Finding.of_check("azure", said)}


def _explained(arm: Arm, writes: Writes, violation: _Violation) -> Found:
    details, assignment = violation.evaluation_details, violation.policy_assignment_id
    where, fix = _setting([subject for each in details.evaluated_expressions for subject in each.subjects])
    if where.startswith("pools."):
        where = setting_of(writes.pools, where.removeprefix("pools."))
    name = violation.policy_assignment_display_name or assignment.rpartition("/")[2]
    member = violation.policy_definition_reference_id
    exempting = [
        "az",
        "policy",
        "exemption",
        "create",
        "--name",
        f"lodger-{member or assignment.rpartition('/')[2]}"[:64],
    ]
    exempting += ["--policy-assignment", assignment, "--exemption-category", "Waiver"]
    exempting += ["--policy-definition-reference-ids", member] if member else []
    # A scope must exist, and the whole subscription is too much to ask for.
    which = "a group that you name in azure.resource_group" if writes.new_group else "the group"
    exempting += ["--scope", "GROUP_ID" if writes.new_group else arm.id(writes.group_id)]
    message = (
        f"the policy '{name}' denies this run (RequestDisallowedByPolicy). {details.reason or ''} {fix} "
        f"Or an administrator exempts {which}: {shlex.join(exempting)}"
    )
    return {f"policy {assignment} {member}": Finding.of_check(where, message)}


def _setting(subjects: list[str]) -> tuple[str, str]:
    for pattern, where, fix in _SETTINGS:
        for subject in subjects:
            if match := re.search(pattern, subject, re.IGNORECASE):
                return where, fix.format(*match.groups())
    return "azure", f"Change what it looks at: {', '.join(filter(None, dict.fromkeys(subjects))) or 'see its rule'}."


Json = dict[str, Any]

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
    kind = KINDS[declaration.kind]
    in_url = ("resource_group_name", *kind.name_inputs)
    inputs = {key: value for key, value in declaration.inputs.items() if key not in (*in_url, *_BOOT_DATA)}
    body = _nested(evaluate(inputs, lambda source: _output(source, group_id)))
    if declaration.kind == "UserAssignedIdentity":
        del body["properties"]  # It has none, whereas some other types demand even an empty one.
    name = "/".join(_names(declaration.kind, declaration.inputs, group_id))
    return {"type": kind.arm_type, "apiVersion": kind.api_version, "name": name, **body}


def _deployment(schema: str, resources: list[Json]) -> Json:
    date = "2019-04-01" if schema == "deploymentTemplate" else "2018-05-01"
    url = f"https://schema.management.azure.com/schemas/{date}/{schema}.json#"
    template = {"$schema": url, "contentVersion": "1.0.0.0", "resources": resources}
    return {"properties": {"mode": "Incremental", "template": template}}


def _members(writes: Writes, group_id: str) -> Iterator[Json]:
    """One of each kind and pool comes first, and then the VMs, so that a template that is cut short still tells."""
    vms = {vm.declaration: vm for vm in writes.vms}
    # A role assignment is left out: its principal is not known yet, and its permission is checked apart.
    sent = [each for each in writes.declarations if KINDS[each.kind].name_inputs]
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
    return [evaluate(inputs[key], lambda source: _output(source, group_id)) for key in KINDS[kind].name_inputs]


def _output(source: Source, group_id: str) -> str:
    """Inputs refer only to the ids and names of other resources, which follow from their own inputs."""
    assert isinstance(source, Ref), "the preflight has filled in the caller's Outputs"
    kind = source.resource.class_name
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


_WAIT_SECONDS, _POLL_SECONDS = 30.0, 2.0
_NO_IMAGE = ("PlatformImageNotFound", "ImageNotFound", "GalleryImageNotFound")
_SMALL_DISK = r"disk size (\d+) GB is (?:smaller|less) than the size of the corresponding disk in the VM image: (\d+)"
_MOST_DISKS = r"data disks allowed to be attached to a VM of this size is (\d+)"


def validate(arm: Arm, writes: Writes, held: checks.Held) -> Found:
    scope, body = validation_request(writes, arm.subscription)
    # A subscription ties a deployment's name to one location.
    path = f"{scope}/providers/Microsoft.Resources/deployments/lodger-{writes.plan.region}/validate"
    refusal = _refusal(arm, arm.url(path, DEPLOYMENTS_VERSION), body)
    if refusal is None:
        return {}
    found, causes = Found(), list(refusal.causes())
    for cause in causes:
        found = _read(arm, writes, held, cause) | found
    if not found:
        raise CannotTellError(f"it stopped at {causes[-1].code or 'an error'}, which is no definite no")
    return found


def _refusal(arm: Arm, url: str, body: object) -> Refusal | None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        try:
            return _verdict(arm.api.call(url, body, timeout=left))
        except StatusError as error:
            if error.status != httpx.codes.ACCEPTED:
                if refusal := Refusal.of(error.body):
                    return refusal
                raise
            if body is not None and "Location" not in error.headers:
                raise
            url, body = error.headers.get("Location", url), None
        time.sleep(_POLL_SECONDS)
    raise CannotTellError(f"it took over {_WAIT_SECONDS:.0f} seconds")


def _verdict(reply: Any) -> Refusal | None:
    if (refusal := Refusal.of(reply)) or (
        isinstance(reply, dict) and reply.get("properties") and not reply.get("error")
    ):
        return refusal
    raise CannotTellError("the cloud's answer had an unknown shape")


def _read(arm: Arm, writes: Writes, held: checks.Held, cause: Refusal) -> Found:
    code, message = cause.code, cause.message
    if code == "RequestDisallowedByPolicy":
        return refused_by_policy(arm, writes, cause)
    if code == "ScopeLocked":
        return checks.refused_by_lock(message)
    if code.endswith("PublicIPCountLimitReached"):
        return quota.refused_addresses(message)
    if code == "MissingSubscriptionRegistration":
        named = next((each for each in checks.namespaces_of(writes) if each.lower() in message.lower()), None)
        return checks.unregistered(named, held) if named else {}
    if code in _NO_IMAGE:
        return checks.refused_image(writes, message)
    if figures := re.search(_SMALL_DISK, message):
        return checks.refused_disk_size(writes, int(figures[1]), int(figures[2]))
    if most := re.search(_MOST_DISKS, message):
        # It names no VM, so it tells only when one pool has more.
        over = [found for pool in writes.pools if (found := quota.too_many_disks(pool, int(most[1])))]
        return over[0] if len(over) == 1 else {}
    if "EncryptionAtHost' feature is not enabled" in message:
        return checks.without_encryption_at_host(writes)
    shortage = None if cause.details else shortage_in(f"{code} {message}")
    if shortage is Topic.QUOTA:
        return quota.refused_quota(arm, writes, message)
    return quota.refused_sizes(writes, message) if shortage is Topic.NOT_SOLD and writes.vms else {}
