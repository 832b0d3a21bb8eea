"""What the commands that work on a deployed stack share."""

import threading
from collections.abc import Iterable, Sequence

import click

from lodger.cli.options import Command, cluster_option, complete_stack, say, warn
from lodger.errors import Finding, Severity
from lodger.jobs import request
from lodger.model.record import ClusterRecord
from lodger.stack.inventory import Inventory
from lodger.stack.state import Deployment

_COLORS = ("cyan", "green", "magenta", "yellow", "blue")


class Terminal:
    """Implements `lodger.jobs.Console`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def say(self, message: str) -> None:
        with self._lock:
            say(message)

    def note(self, message: str) -> None:
        self.say(f"note: {message}")

    def warn(self, message: str) -> None:
        with self._lock:
            warn(message)

    def report(self, findings: Iterable[Finding]) -> None:
        for each in sorted(findings, key=lambda each: each.severity is not Severity.NOTE):
            (self.note if each.severity is Severity.NOTE else self.warn)(str(each))

    def data(self, text: str) -> None:
        click.echo(text)

    def output(self, label: str, rank: int, lines: Sequence[str], *, to_stderr: bool) -> None:
        prefix = click.style(f"{label} |", fg=_COLORS[rank % len(_COLORS)])
        with self._lock:
            click.echo("\n".join(f"{prefix} {line}" for line in lines), err=to_stderr)


TERMINAL = Terminal()


def stack_options(command: Command) -> Command:
    """Adds the parameters `stack` and `cluster`."""
    return click.argument("stack", shell_complete=complete_stack)(cluster_option(command))


def with_current_key(deployment: Deployment) -> ClusterRecord:
    """The record with the private key of today's config, which needs no `pulumi up` to take effect."""
    return request.with_current_key(deployment, TERMINAL)


def warn_of_interrupted(inventory: Inventory, stack: str) -> None:
    if inventory.interrupted:
        lines = [
            "A pulumi up is creating these, or was interrupted while it did:",
            *(f"  - {each}" for each in inventory.interrupted),
            "If no pulumi up is running any more, destroy does not know them. Delete those that exist, and run:",
            f"  pulumi cancel --stack {stack}",
            f"  pulumi refresh --clear-pending-creates --stack {stack}",
        ]
        warn("\n".join(lines))
