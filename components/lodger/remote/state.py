"""A cluster that a `pulumi up` has finished, as the Pulumi state holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lodger import clouds
from lodger.config.project import Project
from lodger.errors import LodgerError
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.plan.stored import STACK_TYPE
from lodger.remote import passphrase
from lodger.remote.export import Component, Export
from lodger.system.programs import call_for_json, call_interactively, call_quietly

#: For the steps that follow a refresh, in a project that would otherwise refresh again.
_NO_REFRESH = "--refresh=false"


@dataclass(frozen=True)
class Deployment:
    project: Project
    stack: str
    record: ClusterRecord
    #: The URN of the stack itself.
    root_urn: str
    #: The id by which the nodes ask for their identity's token, where the cloud needs one.
    identity: str | None
    export: Export
    components: Sequence[Component]

    @classmethod
    def among(cls, components: Sequence[Component], export: Export) -> "Deployment | None":
        record = next((each.record for each in components if each.record), None)
        if record is None:
            return None
        root_urn = next(each.urn for each in export.resources if each.type == STACK_TYPE)
        state = clouds.state(record.cloud)
        entries = [each for each in export.resources if each.type == state.VM_TYPE and not each.is_superseded]
        vms = {each.id: each for each in entries if each.id}
        scheduled = state.scheduled_vms(export.resources)

        def current(node: NodeRecord) -> NodeRecord:
            vm = vms[node.id]
            facts = {"settings": state.settings_in(vm.inputs), "is_scheduled": node.id.lower() in scheduled}
            return state.as_refreshed(node, vm).model_copy(update=facts)

        nodes = tuple(current(node) if node.id in vms else node for node in record.nodes)
        identity = next((state.identity_of(vms[node.id]) for node in nodes if node.id in vms), None)
        record = record.model_copy(update={"nodes": nodes})
        return cls(export.project, export.stack, record, root_urn, identity, export, components)

    def refresh(self) -> None:
        passphrase.supply_if_empty(self.project, self.stack)
        self._pulumi("refresh", "--yes", "--skip-preview")

    def has_pending_changes(self) -> bool:
        preview = ["pulumi", "preview", "--json", _NO_REFRESH, f"--stack={self.stack}"]
        steps = call_for_json(preview, self.project.root).get("steps")
        return any(step["op"] not in ("same", "read") and step["urn"] != self.root_urn for step in steps or ())

    def update_outputs(self) -> None:
        """Writes to no resource. With changes pending, though, the engine would fail and drop the outputs."""
        self._pulumi("up", "--yes", "--skip-preview", _NO_REFRESH, "--target", self.root_urn)

    def _pulumi(self, *arguments: str) -> None:
        # Its output is of use only when it fails, or asks for a passphrase.
        asks = not passphrase.is_given() and passphrase.salt_of(self.project, self.stack)
        run = call_interactively if asks else call_quietly
        run(["pulumi", *arguments, "--suppress-outputs", f"--stack={self.stack}"], self.project.root)


def find_deployment(folder: Path, stack: str, cluster: str | None = None) -> Deployment:
    export = Export.read(folder, stack)
    if deployment := Deployment.among(export.components(cluster), export):
        return deployment
    raise LodgerError(unfinished(stack))


def unfinished(stack: str) -> str:
    return f"The stack {stack} holds no finished cluster in this backend. To make one, run: pulumi up --stack {stack}"
