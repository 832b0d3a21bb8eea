import tempfile
import time
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from lodger.cli.options import sandbox_options, say_notes, target_options
from lodger.cli.own_program import heading, is_left_to_program, load_clusters
from lodger.cluster.summary import summary
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError, Problem
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.rehearsal import Rehearsal


@click.command()
@target_options
@sandbox_options
def rehearse(
    stack: str | None,
    files: tuple[str, ...],
    sets: tuple[str, ...],
    roles: tuple[str, ...],
    absent: tuple[str, ...],
    faults: tuple[str, ...],
    policies: tuple[str, ...],
    quotas: tuple[str, ...],
) -> None:
    """Runs up, a preview with no changes, refresh and destroy, then looks for leftovers.

    It uses a placeholder if the SSH key or the project is missing. It needs no cloud account, and contacts none.
    """
    target, conditions = Target(stack, files, sets), Conditions(roles, absent, faults, policies, quotas)
    if (is_own_program := is_left_to_program(target)) and sets:
        raise InputError.at("--set", "cannot change what your own program declares. Leave it out.")
    clusters = load_clusters(target, None, as_in_sandbox=True)
    progress, results = Console(stderr=True), Console(soft_wrap=True, highlight=False)
    with tempfile.TemporaryDirectory(prefix="lodger-") as folder:
        rehearsal = Rehearsal(clusters, is_own_program, conditions, Path(folder))
        for plan in rehearsal.plans:
            click.echo(heading(plan, clusters) + summary(plan))
            say_notes(plan.notes, plan.warnings)
        callers = " and ".join(map(str, rehearsal.callers.values()))
        results.print(Text(f"\nRehearsing in the sandbox as {callers}", "bold"))
        for name, step in rehearsal.steps():
            started = time.monotonic()
            try:
                with progress.status(f"{name} ..."):
                    found = step()
            except LodgerError:
                results.print(Text.assemble(("  FAILED ", "red"), name))
                raise
            seconds = (f"  ({time.monotonic() - started:.1f} s)", "dim")
            results.print(Text.assemble(("  ok     ", "green"), f"{name:<12} {found}", seconds))
    if conditions.unmatched:
        raise InputError(
            Problem(option, "matched nothing, so it was not rehearsed. Check the name.")
            for option in conditions.unmatched
        )
    results.print(Text("The rehearsal passed.", "bold green"))
