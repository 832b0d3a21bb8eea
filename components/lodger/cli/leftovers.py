"""Says what the cloud still holds of a stack after a destroy."""

from collections.abc import Sequence

import click

from lodger.cli.options import say, warn
from lodger.cluster.cost import Total
from lodger.plan.charges import Charge
from lodger.plan.leftovers import Leftover
from lodger.remote.export import Export
from lodger.remote.leftovers import Remains, find_remains, tidy_groups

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
    if leftover.gb is None:
        return ""
    total = Total((Charge(leftover.kind, leftover.hourly),))
    return f": {leftover.gb} GB, {total.phrase if total.unknown else total.in_full}"
