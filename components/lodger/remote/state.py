"""Finds a deployed cluster in the Pulumi state."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lodger import clouds
from lodger.config.project import Project, check_stack_name
from lodger.errors import InputError, LodgerError, near_miss
from lodger.plan.record import COMPONENT_TYPES, OUTPUT, ClusterRecord
from lodger.spec.models import CLOUD_NAMES
from lodger.system.programs import call_for_json, call_interactively

#: Pulumi's key for a value that is more than its JSON, which in a record can only be a secret.
_SIGNATURE = "4dabf18193072939515e22adb298388d"


@dataclass(frozen=True)
class Deployment:
    project: Project
    stack: str
    record: ClusterRecord
    #: The URN of the stack itself.
    root_urn: str
    #: The names of VMs that an unfinished `pulumi up` made, which no record holds yet.
    unlisted: tuple[str, ...]
    #: The id by which the nodes ask for their identity's token, where the cloud needs one.
    identity: str | None

    def refresh(self) -> None:
        self._pulumi("refresh", "--yes", "--skip-preview")

    def has_pending_changes(self) -> bool:
        steps = call_for_json(["pulumi", "preview", "--json", f"--stack={self.stack}"], self.project.root).get("steps")
        return any(step["op"] not in ("same", "read") and step["urn"] != self.root_urn for step in steps or ())

    def update_outputs(self) -> None:
        """Writes to no resource. With changes pending, though, the engine would fail and drop the outputs."""
        self._pulumi("up", "--yes", "--skip-preview", "--target", self.root_urn)

    def _pulumi(self, *arguments: str) -> None:
        call_interactively(["pulumi", *arguments, "--suppress-outputs", f"--stack={self.stack}"], self.project.root)


def find_deployment(folder: Path, stack: str, cluster: str | None = None) -> Deployment:
    check_stack_name(stack)
    project = Project.require(folder)
    export = ["pulumi", "stack", "export", f"--stack={stack}"]
    resources = _resources(export, project)
    if _SIGNATURE in json.dumps(_outputs(resources)):
        # One secret id from the caller's program makes the whole output secret.
        resources = _resources([*export, "--show-secrets"], project)
    records = [_record(_revealed(output), stack) for output in _outputs(resources)]
    if not records:
        raise LodgerError(f"The stack {stack} holds no finished cluster. Run: pulumi up --stack {stack}")
    root_urn = next(each["urn"] for each in resources if each["type"] == "pulumi:pulumi:Stack")
    record = _chosen(records, cluster)
    state = clouds.state(record.cloud)
    vms = {each["id"]: each for each in resources if each["type"] == state.VM_TYPE and each.get("id")}
    nodes = tuple(state.as_refreshed(node, vms[node.id]) if node.id in vms else node for node in record.nodes)
    identity = next((state.identity_of(vms[node.id]) for node in nodes if node.id in vms), None)
    refreshed = record.model_copy(update={"nodes": nodes})
    return Deployment(project, stack, refreshed, root_urn, _unlisted(records, resources), identity)


def _unlisted(records: list[ClusterRecord], resources: list[dict[str, Any]]) -> tuple[str, ...]:
    listed = {node.name.lower() for record in records for node in record.nodes}
    clusters = {each.get("urn") for each in resources if each["type"] in COMPONENT_TYPES.values()}
    vm_types = {clouds.state(cloud).VM_TYPE for cloud in CLOUD_NAMES}
    vms = [each for each in resources if each["type"] in vm_types and each.get("parent") in clusters]
    names = (vm["id"].rpartition("/")[2] for vm in vms if vm.get("id"))
    return tuple(name for name in names if name.lower() not in listed)


def _resources(export: list[str], project: Project) -> list[dict[str, Any]]:
    deployment = call_for_json(export, project.root).get("deployment") or {}
    return [each for each in deployment.get("resources") or () if not each.get("delete")]


def _outputs(resources: list[dict[str, Any]]) -> list[Any]:
    components = [each for each in resources if each["type"] in COMPONENT_TYPES.values()]
    return [output for each in components if (output := (each.get("outputs") or {}).get(OUTPUT))]


def _revealed(value: Any) -> Any:
    if isinstance(value, list):
        return [_revealed(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _SIGNATURE in value and "plaintext" in value:
        return _revealed(json.loads(value["plaintext"]))
    return {key: _revealed(item) for key, item in value.items()}


def _record(output: Any, stack: str) -> ClusterRecord:
    try:
        record = ClusterRecord.model_validate(output)
    except ValidationError:
        raise LodgerError(f"The cluster in the stack {stack} cannot be read. Run: pulumi up --stack {stack}") from None
    if record.format > ClusterRecord.model_fields["format"].default:
        raise LodgerError(f"The stack {stack} was deployed by a newer Lodger. Upgrade this one.")
    return record


def _chosen(records: list[ClusterRecord], cluster: str | None) -> ClusterRecord:
    matches = [record for record in records if cluster in (None, record.name)]
    if len(matches) == 1:
        return matches[0]
    names = [record.name for record in records]
    hint = near_miss(cluster, names) if cluster else ""
    raise InputError.at("--cluster", f"must name one of the stack's clusters: {', '.join(names)}.{hint}")
