"""Finds the clusters of a stack whose program is the user's own, and gives them their arguments itself."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lodger.cli.options import say_notes
from lodger.config.project import Project, runs_own_program
from lodger.config.stack_config import CLUSTER, FROM
from lodger.config.target import Loaded, Target
from lodger.errors import InputError
from lodger.model.plan import Plan
from lodger.settings.layers import merge, merge_layers


class NoClusterError(InputError):
    """The program ran, and declared none."""


def is_left_to_program(target: Target) -> bool:
    """Tells whether neither the stack's config nor the command line says which cloud the cluster is on."""
    project = Project.find(Path.cwd()) if target.stack and not target.files else None
    if not (target.stack and project and runs_own_program(project)):
        return False
    config = project.config_if_any(target.stack)
    return not config.texts(FROM) and "cloud" not in merge(config.cluster, merge_layers(target.set_layers()))


def as_deployed(target: Target, cluster: str | None) -> Target:
    """Adds the arguments that the last `pulumi up` left in the state, if nothing else describes the cluster."""
    if not (target.stack and is_left_to_program(target)):
        return target
    from lodger.stack.state import Export, UnfinishedError

    export = Export.read(Path.cwd(), target.stack)
    if found := export.arguments(export.components(cluster)):
        return replace(target, arguments=found[0])
    raise UnfinishedError(target.stack)


def load_clusters(target: Target, cluster: str | None, *, as_in_sandbox: bool = False) -> list[Loaded]:
    """Returns the cluster that the target describes, or those that the stack's program declares in a fresh sandbox.

    With `as_in_sandbox`, their ids keep the sandbox's own subscription and project.
    """
    if not (target.stack and is_left_to_program(target)):
        if cluster:
            raise InputError.at("--cluster", f"is for a program of your own, and here {CLUSTER} describes the cluster.")
        return [target.load(Path.cwd())]
    from lodger.sandbox.rehearsal import run_once, without_own_account

    export, notes = run_once(Project.require(Path.cwd()), target.stack)
    if not (found := export.arguments(export.components(cluster) if cluster else export.all_components())):
        raise NoClusterError.at(target.stack, "has no cluster: its program declares no AzureCluster or GcpCluster.")
    say_notes(notes)
    found = found if as_in_sandbox else [without_own_account(each) for each in found]
    return [replace(target, arguments=each).load(Path.cwd()) for each in found]


def heading(plan: Plan, clusters: Sequence[Loaded]) -> str:
    """Tells one of several clusters by the name that `--cluster` takes, since their `name` may be the same."""
    return f"For the cluster {plan.stack.component}\n" if len(clusters) > 1 else ""


def only_one(clusters: Sequence[Loaded], option: str) -> Loaded:
    if len(clusters) > 1:
        names = ", ".join(each.plan.stack.component for each in clusters)
        raise InputError.at(option, f"is for one cluster. Pass --cluster with one of: {names}.")
    return clusters[0]
