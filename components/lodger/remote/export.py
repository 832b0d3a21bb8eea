"""Reads a stack's exported Pulumi state, and finds Lodger's components in it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lodger.config.project import Project, check_stack_name
from lodger.config.target import Arguments
from lodger.errors import InputError, LodgerError, near_miss
from lodger.plan.record import COMPONENT_TYPES, OUTPUT, SETTINGS_OUTPUT, ClusterRecord
from lodger.plan.stored import StoredResource, StoredState, cloud_of_cluster, has_secret, logical_name
from lodger.remote import passphrase
from lodger.scaffold.project_files import require_state
from lodger.spec.models import Cloud
from lodger.system.programs import call_for_json


@dataclass(frozen=True)
class Component:
    urn: str
    cloud: Cloud
    #: None until a `pulumi up` has finished.
    record: ClusterRecord | None

    @property
    def logical_name(self) -> str:
        return logical_name(self.urn)

    @property
    def name(self) -> str:
        return self.record.name if self.record else self.logical_name


@dataclass(frozen=True, kw_only=True)
class Export(StoredState):
    project: Project
    stack: str

    @classmethod
    def read(cls, folder: Path, stack: str) -> "Export":
        check_stack_name(stack)
        export = cls._read(Project.require(folder), stack)
        # One secret id from the caller's program makes the whole output secret.
        return export.revealing([_output(each) for each in export.resources])

    @classmethod
    def _read(cls, project: Project, stack: str, *flags: str) -> "Export":
        require_state(project)
        try:
            answer = call_for_json(["pulumi", "stack", "export", f"--stack={stack}", *flags], project.root)
        except LodgerError as error:
            if "failed to load checkpoint: EOF" not in str(error):
                raise
            raise LodgerError(
                f"{error}\nIf Pulumi was killed as it saved to a local backend, the state itself is whole. Delete the "
                f"empty file .pulumi/stacks/{project.name}/{check_stack_name(stack)}.json.attrs in that backend."
            ) from None
        return cls.of(project, stack, answer)

    @classmethod
    def of(cls, project: Project, stack: str, answer: Mapping[str, Any]) -> "Export":
        """`answer` is what `pulumi stack export` prints."""
        return cls(**vars(StoredState.parse(answer)), project=project, stack=stack)

    def revealing(self, needed: Any) -> "Export":
        """Asks for the secrets, and so perhaps for a passphrase, only if `needed` holds one."""
        if not has_secret(needed):
            return self
        passphrase.supply_if_empty(self.project, self.stack)
        return self._read(self.project, self.stack, "--show-secrets")

    def all_components(self) -> list[Component]:
        outputs = {each.urn: _output(each) for each in self.resources if cloud_of_cluster(each.urn)}
        # A pending create outlives a destroy, which removes its component.
        urns = dict.fromkeys([*outputs, *(each.parent for each in self.pending_creates)])
        return [
            Component(urn, cloud, self._record(outputs.get(urn))) for urn in urns if (cloud := cloud_of_cluster(urn))
        ]

    def arguments(self, components: Sequence[Component]) -> list[Arguments]:
        """Of those that a program of the user's own has finished, by their logical names."""
        names = {each.urn: each.logical_name for each in components}

        def texts(export: Export) -> dict[str, Any]:
            own = (each for each in export.resources if each.urn in names)
            return {each.urn: text for each in own if (text := each.outputs.get(SETTINGS_OUTPUT))}

        found = [Arguments(names[urn], json.loads(text)) for urn, text in texts(self.revealing(texts(self))).items()]
        return sorted(found, key=lambda each: each.component)

    def components(self, cluster: str | None) -> list[Component]:
        """Those of one cluster. It has two while a move to the other cloud is unfinished."""
        found = self.all_components()
        named = [each for each in found if each.name == cluster] or [
            each for each in found if cluster in (None, each.logical_name)
        ]
        if not found or len({each.urn.replace(COMPONENT_TYPES[each.cloud], "") for each in named}) == 1:
            return named
        names = [each.name for each in found]
        if len(set(names)) < len(names) or not all(each.record for each in found):
            names = [each.logical_name for each in found]
        hint = near_miss(cluster, names) if cluster else ""
        raise InputError.at("--cluster", f"must name one of the stack's clusters: {', '.join(names)}.{hint}")

    def _record(self, output: Any) -> ClusterRecord | None:
        try:
            record = ClusterRecord.model_validate(output) if output else None
        except ValidationError:
            raise LodgerError(
                f"The cluster in the stack {self.stack} cannot be read. Run: pulumi up --stack {self.stack}"
            ) from None
        if record and record.format > ClusterRecord.model_fields["format"].default:
            raise LodgerError(f"The stack {self.stack} was deployed by a newer Lodger. Upgrade this one.")
        return record


def _output(entry: StoredResource) -> Any:
    return entry.outputs.get(OUTPUT) if cloud_of_cluster(entry.urn) else None
