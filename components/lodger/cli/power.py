"""`lodger stop` and `lodger start`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from lodger.cli.deployed import TERMINAL, stack_options, warn_of_interrupted, with_current_key
from lodger.cli.options import agrees, drop_uploads_option, say, say_notes, warn
from lodger.errors import LodgerError
from lodger.jobs import health
from lodger.jobs.wind_up import WorkInProgress
from lodger.model import clouds
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.wind_up import STOP
from lodger.planner.summary import basis
from lodger.stack import power
from lodger.stack.inventory import UNTRACKED, Inventory, find_inventory
from lodger.stack.state import Export, find_deployment, unfinished
from lodger.system.text import counted

#: Each place has a record, and the nodes of that record that exist.
_Places = Sequence[tuple[ClusterRecord, list[NodeRecord]]]


@click.command()
@stack_options
@click.option(
    "--yes",
    "-y",
    is_flag=True,
    help="Do not ask before cancelling jobs, erasing local disks, or stopping VMs that are not in the Pulumi state.",
)
@drop_uploads_option
def stop(stack: str, cluster: str | None, yes: bool, drop_uploads: bool) -> None:
    """Jobs and uploads are wound up first. The disks still bill. Exits with 1 if any node could not be stopped."""
    inventory = find_inventory(Path.cwd(), stack, cluster)
    TERMINAL.report(inventory.warnings)
    places, failures = _choose_nodes(inventory, yes=yes)
    if inventory.is_empty and not failures and not any(nodes for _, nodes in places):
        raise LodgerError(unfinished(stack))
    _wind_up(stack, cluster, inventory, places, yes=yes, drop_uploads=drop_uploads)
    stopped = []
    for record, existing in places:
        # Trouble in one place must not leave the other billing.
        try:
            if nodes := [node for node in existing if not node.tpu]:
                _stop(record, nodes)
                stopped.append((record, nodes))
            power.require_all_stoppable(record, existing)
        except LodgerError as error:
            failures.append(str(error))
    if stopped:
        click.echo(_cost_line(stack, cluster, stopped))
    elif not failures and inventory.warnings:
        failures.append("The state holds no nodes, but VMs that it lacks may be running. Nothing was stopped.")
    elif not failures:
        say("The cluster has no nodes.")
    if inventory.deployment and any(not node.tpu for node in places[0][1]):
        say(f"To resume, run: {power.start_command(stack, cluster)}")
    warn_of_interrupted(inventory, stack)
    if failures:
        raise LodgerError("\n".join(failures))


def _choose_nodes(inventory: Inventory, *, yes: bool) -> tuple[_Places, list[str]]:
    """Returns the places, with the finished cluster first, and a line for each that the user did not agree to."""
    places, declined = [], []
    if inventory.deployment:
        record = with_current_key(inventory.deployment)
        nodes, gone = power.existing_and_gone(record)
        say_notes(f"{node.key} no longer exists." for node in gone if not inventory.unfinished)
        places.append((record, nodes))
    places += [(record, power.existing_and_gone(record)[0]) for record in inventory.unfinished]
    for record in inventory.untracked:
        nodes = power.existing_and_gone(record, if_unknown=False)[0]
        say_notes([], [f"{node.id} {UNTRACKED}" for node in nodes])
        if not nodes or yes or (sys.stdin.isatty() and agrees("Stop these too?")):
            places.append((record, nodes))
        else:
            declined.append(f"Not stopped without --yes: {', '.join(node.name for node in nodes)}.")
    return places, declined


def _wind_up(
    stack: str, cluster: str | None, inventory: Inventory, places: _Places, *, yes: bool, drop_uploads: bool
) -> None:
    """Raises unless the nodes may be stopped now."""
    names = {node.name for _, nodes in places for node in nodes if not node.tpu}
    work = WorkInProgress.find([record for record, _ in places], STOP, TERMINAL, lambda node: node.name in names)
    work.show()
    erased = [
        node.key for each in work.clusters for node in health.in_use(each.record, [*each.progress], [*each.silent])
    ]
    if erased:
        warn(f"Stopping erases the local SSDs of {', '.join(erased)}.")
    if (erased or work.has_jobs) and not yes:
        if not sys.stdin.isatty():
            raise LodgerError("Nothing was stopped, and the nodes go on billing. To agree to the above, pass --yes.")
        click.confirm("Stop?", abort=True, err=True)

    def require_same_nodes() -> None:
        if find_inventory(Path.cwd(), stack, cluster).stored_nodes != inventory.stored_nodes:
            raise LodgerError("The cluster's nodes have changed meanwhile, so none was stopped. Run the command again.")

    # A question and a wind-up can each take long.
    if (erased or work.has_jobs or inventory.untracked) and not yes:
        require_same_nodes()
    work.wind_up(drop_uploads=drop_uploads)
    if work.takes_time:
        require_same_nodes()


def _stop(record: ClusterRecord, nodes: list[NodeRecord]) -> None:
    say(f"Stopping {counted(len(nodes), 'node')}.")
    clouds.deployed(record.cloud).stop(record, nodes)
    click.echo(f"Stopped {counted(len(nodes), 'node')}. Still billed: {', '.join(power.still_billed(record, nodes))}.")
    say("What is on these disks is kept.")


def _cost_line(stack: str, cluster: str | None, stopped: _Places) -> str:
    nodes = [node for _, some in stopped for node in some]
    try:
        total = power.stopped_total(Export.read(Path.cwd(), stack), cluster, nodes)
    except LodgerError:
        # The nodes have stopped, which is what the exit status tells.
        return "Cost of the stopped nodes: unknown, because the state could not be read again."
    as_of = min(clouds.catalog(record.cloud).table().as_of for record, _ in stopped)
    return f"Cost of the stopped nodes: {total.in_full}.\nPrices: {basis(as_of)}."


@click.command()
@stack_options
def start(stack: str, cluster: str | None) -> None:
    """Also updates their IP addresses in the Pulumi state and the stack outputs."""
    # The Automation API takes long to import, and `stop` does without it.
    from lodger.cli.progress import Progress

    if count := power.start_nodes(find_deployment(Path.cwd(), stack, cluster), Progress(), say):
        click.echo(f"Started {counted(count, 'node')}.")
