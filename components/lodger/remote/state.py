"""Finds a deployed cluster in the Pulumi state."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lodger.errors import InputError, LodgerError, near_miss
from lodger.project import Project, check_stack_name
from lodger.remote.programs import call_aloud, call_for_json
from lodger.remote.record import COMPONENT_TYPES, OUTPUT, ClusterRecord

#: Pulumi's key for a value that is more than its JSON, which in a record can only be a secret.
_SIGNATURE = "4dabf18193072939515e22adb298388d"


@dataclass(frozen=True)
class Deployment:
    project: Project
    stack: str
    record: ClusterRecord
    #: The URN of the stack itself.
    root_urn: str

    def refresh_outputs(self) -> None:
        """Reads new addresses into the state and the outputs. An edit of the config is not applied."""
        options = ["--yes", "--skip-preview", f"--stack={self.stack}"]
        call_aloud(["pulumi", "refresh", *options], self.project.root)
        call_aloud(["pulumi", "up", *options, "--target", self.root_urn], self.project.root)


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
    return Deployment(project, stack, _chosen(records, cluster), root_urn)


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
