"""`lodger down`, and its report of the leftovers in the cloud."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from pulumi.automation import OpType

from lodger.cli.deployed import with_current_key
from lodger.cli.options import agrees, complete_stack, say, warn
from lodger.cli.progress import Progress
from lodger.cli.wind_up import WorkInProgress, drop_uploads_option
from lodger.config.project import Project, check_stack_name
from lodger.errors import LodgerError
from lodger.launch.consent import ChangedError, Consent
from lodger.launch.losses import DISK_TYPES, losses
from lodger.model.kinds import Charge
from lodger.model.live import Leftover
from lodger.model.record import ClusterRecord
from lodger.node.wind_up import DELETION
from lodger.planner.summary import Total
from lodger.stack.engine import Engine, RunFailedError, Step, label
from lodger.stack.interrupted import settled_state
from lodger.stack.inventory import deployments_and_strays
from lodger.stack.leftovers import (
    GROUP_TYPES,
    Remains,
    Written,
    doomed_groups,
    find_remains,
    revoke_commands,
    tidy_groups,
)
from lodger.stack.state import Deployment, Export

_LOOK_FIRST = (
    "What the state does not hold may belong to another copy of the stack, like a teammate's with the same unique_id "
    "or with no unique_id. Look before you delete."
)


def remove_empty_groups(before: Export) -> None:
    """`before` is the state from before the destroy."""
    for line in tidy_groups(before):
        say(line)


def report_leftovers(before: Export) -> Remains:
    """`before` is the state from before the destroy."""
    remains = find_remains(before)
    _print_list("Kept. The line below each deletes it:", remains.kept)
    _print_list("Left, although it should have gone. The line below each deletes it:", remains.left)
    _warn_of_strays(remains)
    if remains.unknown:
        # A client that is missing or signed out fails every list alike.
        first_reason = next(iter(remains.unknown.values()))
        warn(f"Lodger could not tell what is left of {', '.join(remains.unknown)}. {first_reason}")
    elif not remains.left:
        say(f"Nothing {'else ' * bool(remains.kept)}is left in the cloud.")
    return remains


def report_strays(before: Export) -> None:
    """After a destroy that failed: a VM that the state lacks holds its network however often destroy is run."""
    remains = find_remains(before)
    _print_list("Not in the state, and perhaps in the way. The line below each deletes it:", remains.strays)
    _warn_of_strays(remains)


def report_by_name(nothing: Export) -> None:
    """For a stack whose state cannot be read."""
    remains = find_remains(nothing)
    _print_list("These have the stack's names. The line below each deletes it:", [*remains.left, *remains.kept])
    _warn_of_strays(remains)


def _warn_of_strays(remains: Remains) -> None:
    if remains.strays:
        warn(_LOOK_FIRST)


def _print_list(heading: str, leftovers: Sequence[Leftover]) -> None:
    if leftovers:
        click.echo(heading)
    for each in leftovers:
        click.echo(f"  - {each.kind} {each.id.rpartition('/')[2]}{_cost(each)}\n    {each.command}")


def _cost(leftover: Leftover) -> str:
    total = Total((Charge(leftover.kind, leftover.hourly),))
    if leftover.gb is None:
        return "" if total.unknown else f": {total.in_full}"
    return f": {leftover.gb} GB, {total.phrase if total.unknown else total.in_full}"


@click.command()
@click.argument("stack", shell_complete=complete_stack)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before destroying.")
@drop_uploads_option
def down(stack: str, yes: bool, drop_uploads: bool) -> None:
    """Lists what will be lost, asks for confirmation, winds up jobs and uploads, runs `pulumi destroy`, and checks the
    cloud for leftovers. Exits with 1 if there are any. The stack and its file are kept, so you can launch it again.
    """
    check_stack_name(stack)
    project = Project.require(Path.cwd())
    _require_state(project, stack)
    engine = Engine.select(project, stack, Progress())
    stored = settled_state(engine)
    before = _with_keeps(stored)
    work = WorkInProgress.find(_records(before), DELETION)
    if _say_what_goes(before, work) and not (yes or agrees("Destroy them?")):
        raise LodgerError("Nothing was destroyed. To go on without the question, pass --yes.")
    again = f"lodger down {stack}{' --drop-uploads' * drop_uploads}"
    try:
        if before.resources:
            _destroy(engine, stored, before, partial(work.wind_up, drop_uploads=drop_uploads))
    except RunFailedError as error:
        report_strays(before)
        unfinished = f"The destroy did not finish, and what is up bills. To go on: {again}"
        raise LodgerError(f"{error}\n{unfinished}") from None
    except KeyboardInterrupt:
        say(f"Interrupted. What is up bills. To go on: {again}")
        raise click.exceptions.Exit(130) from None
    remove_empty_groups(before)
    if report_leftovers(before).left:
        raise LodgerError(f"Not all of {stack} is gone. Delete what is left if it is yours, and check with: {again}")
    _check_nothing_pending(before)


def _require_state(project: Project, stack: str) -> None:
    try:
        Export.read(project.root, stack)
    except LodgerError as error:
        report_by_name(Export(project=project, stack=stack))
        raise LodgerError(f"{error}\nWithout the stack's state, nothing was destroyed.") from None


def _with_keeps(stored: Export) -> Export:
    """The state as it would be had `keep` in the stack file been applied. Raises for `protect` in either."""
    project, stack = stored.project, stored.stack
    if stored.resources and project.stack_path(stack).exists():
        # Pulumi reads the file even to destroy, and would not say where its YAML is broken.
        project.read_stack(stack)
    written = Written.read(stored)
    if any(entry.is_protected for entry in stored.resources):
        raise LodgerError(
            f"The stack {stack} is protected, so nothing was destroyed. "
            f"Set protect to false, and run this first: pulumi up --stack {stack}"
        )
    if written.is_protected and stored.made:
        raise LodgerError(f"The stack {stack} is protected, so nothing was destroyed. Remove protect from its file.")
    disks = [each for each in stored.made if each.cloud and each.type in DISK_TYPES]
    keys = written.kept([each.key for each in disks])
    kept = [each for each in disks if each.key in keys]
    entries = [replace(each, is_retained=True) if each in kept else each for each in stored.resources]
    return replace(stored, resources=entries)


def _records(before: Export) -> list[ClusterRecord]:
    return [with_current_key(each) if isinstance(each, Deployment) else each for each in deployments_and_strays(before)]


def _say_what_goes(before: Export, work: WorkInProgress) -> bool:
    """Whether anything does."""
    steps = [Step(OpType.DELETE, each.urn, each.type) for each in before.made]
    if not steps:
        say(f"The stack {before.stack} holds nothing to destroy.")
        return False
    say(f"This removes all of the stack {before.stack}: {len(steps)} resource{'s' * (len(steps) > 1)}.")
    for loss in losses(steps, before):
        say(f"  - {loss}")
    going = (each for each in before.made if not each.stays and each.type not in GROUP_TYPES)
    if others := [label(each.urn) for each in going if not each.cloud]:
        say(f"  - What is no part of a cluster is deleted too: {', '.join(others)}.")
    work.show()
    if mistake := Written.read(before).mistake:
        advice = "Any data disk is kept. Before the next launch, delete it, or set keep: true to use it again."
        warn(f"The stack file has a mistake, so it cannot tell what to keep. {advice}\n{mistake}")
    return True


def _destroy(engine: Engine, stored: Export, shown: Export, wind_up: Callable[[], None]) -> None:
    """Only what was shown. The question and the wind-up can each take long, and the stack is not locked meanwhile."""
    consent = Consent(stored)
    engine.guard = consent.acting

    def check() -> None:
        consent.check()
        if _with_keeps(stored) != shown:
            raise ChangedError("The stack's settings were edited")

    check()
    wind_up()
    check()
    unapplied = [old for old, new in zip(stored.resources, shown.resources, strict=True) if old != new]
    if to_stay := [each.urn for each in (*unapplied, *doomed_groups(stored))]:
        with consent.acting():
            engine.retain(to_stay)
    try:
        engine.destroy()
    finally:
        # A destroy that fails may still have removed the outputs that hold them.
        _print_revokes(shown)


def _print_revokes(before: Export) -> None:
    if commands := revoke_commands(before):
        click.echo("If an administrator ran the stack's admin_commands, these undo them:")
        click.echo("\n".join(f"  {each}" for each in commands))


def _check_nothing_pending(before: Export) -> None:
    if before.pending_creates:
        lines = [
            "Pulumi was killed as it created these, and Lodger could not tell whether they exist:",
            *(f"  - {label(entry.urn)}" for entry in before.pending_creates),
            f"Delete those that do, and run: pulumi refresh --clear-pending-creates --stack {before.stack}",
        ]
        raise LodgerError("\n".join(lines))
