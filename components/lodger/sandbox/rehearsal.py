"""Runs a cluster's lifecycle in a fresh sandbox, and checks that nothing is left or harmed."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from lodger.config.project import Project, write_project
from lodger.config.stack_config import CLUSTER, FROM
from lodger.config.target import Arguments, Loaded
from lodger.errors import InputError, LodgerError
from lodger.model import clouds
from lodger.model.plan import Plan
from lodger.planner.permissions import missing_report, needs_of, offline_blueprint
from lodger.sandbox.azure.cloud import DEFAULT_SUBSCRIPTION
from lodger.sandbox.azure.kinds import GROUP
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.gcp.cloud import DEFAULT_PROJECT
from lodger.sandbox.runner import Sandbox
from lodger.sandbox.store import Store
from lodger.sandbox.workspace import TRIAL_PREFIX
from lodger.sandbox.world import caller_for
from lodger.settings.layers import merge, merge_layers, value_at
from lodger.stack.state import Export

_MOCK_IDS = (
    "the ids of your own resources are the sandbox's. Where Pulumi or the cloud chooses a name, the real one differs."
)
_STEPS = {
    "up": ("up", "--yes", "--skip-preview"),
    "preview": ("preview", "--expect-no-changes"),
    "refresh": ("refresh", "--yes", "--skip-preview", "--expect-no-changes"),
    "destroy": ("destroy", "--yes", "--skip-preview"),
}
_PAST = {"create": "created", "update": "updated", "delete": "deleted"}


def run_once(project: Project, stack: str) -> tuple[Export, list[str]]:
    """Runs the stack's program in a fresh sandbox. Returns its state, and notes on what is no part of a cluster."""
    on_stack, outcomes = ("--stack", stack, "--non-interactive"), []
    # It lies within the project, where the program finds its Git repository.
    with tempfile.TemporaryDirectory(prefix=TRIAL_PREFIX, dir=project.root) as folder:
        sandbox = Sandbox(project, Path(folder))
        for command in (_STEPS["up"], ("stack", "export", "--show-secrets")):
            outcomes.append(sandbox.run(["pulumi", *command, *on_stack], Conditions(roles=["Owner"]), capture=True))
            if outcomes[-1].exit_status:
                raise InputError.at(stack, f"its program failed in the sandbox.\n{outcomes[-1].diagnostics}")
    up, export = outcomes
    return Export.of(project, stack, json.loads(export.stdout)), [*up.notes, _MOCK_IDS] if up.notes else []


def without_own_account(arguments: Arguments) -> Arguments:
    """Offline commands then show their placeholders, and not the sandbox's subscription or project."""
    settings = json.loads(json.dumps(arguments.settings).replace(DEFAULT_SUBSCRIPTION, "<subscription>"))
    if value_at(settings, ("gcp", "project")) == DEFAULT_PROJECT:
        del settings["gcp"]["project"]
    return replace(arguments, settings=settings)


@dataclass
class Rehearsal:
    #: They belong to one stack. A program of the user's own may have several.
    clusters: Sequence[Loaded]
    #: It is true if the program gives them their settings, and not the stack's config.
    is_own_program: bool
    conditions: Conditions
    #: The rehearsal works in this empty folder.
    folder: Path

    def __post_init__(self) -> None:
        self.loaded, self.plans = self.clusters[0], [each.plan for each in self.clusters]
        self.stack, project = self.loaded.plan.stack.stack, self.loaded.project
        if project is None:
            write_project(self.folder / "project")
            project = Project.require(self.folder / "project")
        # The sandbox, too, cannot read the settings of such a program.
        known = None if self.is_own_program else self.loaded.plan
        self.callers = {
            plan.cloud: caller_for(plan.cloud, known, self.loaded.config, self.conditions.roles, project.root)
            for plan in self.plans
        }
        self.sandbox = Sandbox(project, self.folder / "sandbox")

    def steps(self) -> Iterator[tuple[str, Callable[[], str]]]:
        """Yields each step's name, and the function that runs it and returns what it found, or raises."""
        yield "permissions", self._check_permissions
        for name in _STEPS:
            yield name, partial(self._run, name)
        yield "leftovers", self._check_leftovers

    def _check_permissions(self) -> str:
        workspace = self.sandbox.workspace
        workspace.prepare()
        workspace.copy_stack_file(self.stack)  # This comes first, or the real file would later pass for a newer one.
        if not self.is_own_program:
            workspace.write_stack_file(self.stack, self._config())
        with self.sandbox.open(self.stack, self.conditions) as world:
            self._before = world.store.contents()
        return f"all {sum(map(self.require_permissions, self.plans))} are held"

    def require_permissions(self, plan: Plan) -> int:
        """Raises unless the caller holds all that a cluster needs. Returns how many that is."""
        group, caller = plan.spec.azure.resource_group, self.callers[plan.cloud]
        lacks_group = self.conditions.is_absent(str(group)) and plan.cloud == "azure"
        needs = [need for need in needs_of(offline_blueprint(plan, self.conditions.is_absent)) if not need.only_when]
        missing = [
            need for need in needs if not caller.may(need.permission, need.scope.replace("<project>", DEFAULT_PROJECT))
        ]
        if not missing:
            return len(needs)
        report = missing_report(missing)
        if lacks_group and not caller.roles_at(str(clouds.access("azure").parse_scope("subscription"))):
            report = f"The group '{group}' does not exist, or you hold no role on it.\n{report}"
        raise LodgerError(report)

    def _config(self) -> dict[str, Any]:
        """Merges every layer into the stack's config, since the program reads nothing outside its project."""
        plan = self.loaded.plan
        keys = {"public_key": list(plan.public_keys) or _throwaway_key(), "extra_keys": list(plan.extra_keys)}
        filled: dict[str, Any] = {"ssh": keys}
        if plan.cloud == "gcp" and plan.spec.gcp.project is None:
            filled["gcp"] = {"project": DEFAULT_PROJECT}
        kept = {key: value for key, value in self.loaded.config.values.items() if key != FROM}
        return {**kept, FROM: [], CLUSTER: merge(merge_layers(self.loaded.layers), filled)}

    def _run(self, name: str) -> str:
        arguments = ["pulumi", *_STEPS[name], "--stack", self.stack, "--non-interactive"]
        outcome = self.sandbox.run(arguments, self.conditions, capture=True)
        if outcome.exit_status:
            raise LodgerError(f"pulumi {name} failed in the sandbox.\n{outcome.diagnostics}")
        if name == "up":
            # What a program of the user's own refers to comes to exist as it does so.
            found = Store.load(self.sandbox.folder).contents()
            self._before = {key: record for key, record in found.items() if record["foreign"]} | self._before
        counts = Counter(_PAST[call.verb] for call in outcome.calls if call.is_write)
        return ", ".join(f"{count} {verb}" for verb, count in counts.items()) or "no changes"

    def _check_leftovers(self) -> str:
        store = Store.load(self.sandbox.folder)
        after = store.contents()
        groups = (each for each in store.of_type(GROUP) if not each.is_unchecked)
        kept_group = [each.key for each in groups if any(_is_group_of(plan, each.name) for plan in self.plans)]
        disks = (each.disk for plan in self.plans for each in offline_blueprint(plan).disks)
        names = {disk.cloud_name for disk in disks if disk.settings.keep}
        kept_disks = [key for key in after if key.rpartition("/")[2] in names]
        # What a program retains of its own is its own business. A cluster's leftovers in its group are not.
        unchecked = (each for each in store.records.values() if each.is_unchecked)
        retained = (part.key for each in unchecked for part in ([each] if each.type == GROUP else store.family(each)))
        staying = {*self._before, *kept_group, *kept_disks, *retained}
        faults = [f"left behind: {after[key]['id']}" for key in after if key not in staying]
        faults += [f"harmed: {was['id']}" for key, was in self._before.items() if after.get(key) != was]
        if faults:
            raise LodgerError("\n".join(["The sandbox is not as it was before:", *faults]))
        if kept_disks:
            return f"none but the disks with keep: true ({len(kept_disks)}), which go on billing"
        if any(key not in self._before for key in kept_group):
            return "none; the resource group stays, empty"
        return f"none; {len(self._before)} that were there before are untouched" if self._before else "none"


def _is_group_of(plan: Plan, name: str) -> bool:
    return name.lower() == str(plan.spec.azure.resource_group).lower() or plan.names.made(name)


def _throwaway_key() -> str:
    return Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
