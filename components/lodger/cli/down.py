from pathlib import Path

import click
from pulumi.automation import OpType

from lodger.cli.leftovers import remove_empty_groups, report_leftovers, report_strays
from lodger.cli.options import agrees, complete_stack, say
from lodger.cli.progress import Progress
from lodger.config.project import Project, check_stack_name
from lodger.errors import InputError, LodgerError
from lodger.launcher.losses import losses
from lodger.remote.engine import Engine
from lodger.remote.engine_events import RunFailedError, Step, label
from lodger.remote.export import Export
from lodger.remote.interrupted import settled_state
from lodger.remote.leftovers import GROUP_TYPES, doomed_groups, revoke_commands


@click.command()
@click.argument("stack", shell_complete=complete_stack)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before destroying.")
def down(stack: str, yes: bool) -> None:
    """Lists what will be deleted, asks for confirmation, runs `pulumi destroy`, and checks the cloud for leftovers.
    Exits with 1 if there are any. The stack and its file are kept, so you can launch it again.
    """
    check_stack_name(stack)
    engine = Engine.select(Project.require(Path.cwd()), stack, Progress())
    before = settled_state(engine)
    _check_unprotected(before)
    if _say_what_goes(before) and not (yes or agrees("Destroy them?")):
        raise LodgerError("Nothing was destroyed. To go on without the question, pass --yes.")
    again = f"lodger down {stack}"
    try:
        if before.resources:
            engine.retain([each.urn for each in doomed_groups(before)])
            engine.destroy()
    except RunFailedError as error:
        report_strays(before)
        lines = [
            str(error),
            *_mistakes_in_file(before),
            f"The destroy did not finish, and what is up bills. To go on: {again}",
        ]
        raise LodgerError("\n".join(lines)) from None
    except KeyboardInterrupt:
        say(f"Interrupted. What is up bills. To go on: {again}")
        raise click.exceptions.Exit(130) from None
    finally:
        # A destroy that fails may still have removed the outputs that hold them.
        _print_revokes(before)
    remove_empty_groups(before)
    if report_leftovers(before).left:
        raise LodgerError(f"Not all of {stack} is gone. Delete what is left if it is yours, and check with: {again}")
    _check_nothing_pending(before)


def _check_unprotected(before: Export) -> None:
    if any(entry.is_protected for entry in before.resources):
        raise LodgerError(
            f"The stack {before.stack} is protected, so nothing was destroyed. "
            f"Set protect to false, and run this first: pulumi up --stack {before.stack}"
        )


def _say_what_goes(before: Export) -> bool:
    """Whether anything does."""
    steps = [Step(OpType.DELETE, each.urn, each.type) for each in before.made]
    if not steps:
        say(f"The stack {before.stack} holds nothing to destroy.")
        return False
    say(f"This removes all of the stack {before.stack}: {len(steps)} resource{'s' * (len(steps) > 1)}.")
    for loss in losses(steps, before):
        say(f"  - {loss}")
    if others := [
        label(each.urn) for each in before.made if not (each.cloud or each.stays or each.type in GROUP_TYPES)
    ]:
        say(f"  - What is no part of a cluster is deleted too: {', '.join(others)}.")
    return True


def _mistakes_in_file(before: Export) -> list[str]:
    """Pulumi reads the stack file even to destroy, and does not say where it is broken."""
    try:
        if before.project.stack_path(before.stack).exists():
            before.project.read_stack(before.stack)
    except InputError as error:
        return [str(error)]
    return []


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
