"""`lodger stop` and `lodger start`."""

import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import click

from lodger.cli.deployed import FORGOTTEN, counted, stack_options, start_line, warn_of_interrupted, with_current_key
from lodger.cli.options import agrees, say, say_notes, warn
from lodger.cli.wind_up import WorkInProgress, drop_uploads_option
from lodger.errors import LodgerError
from lodger.jobs import health
from lodger.model import clouds
from lodger.model.live import RequestState
from lodger.model.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.node.wind_up import STOP
from lodger.planner.summary import basis
from lodger.settings.models import Cloud
from lodger.stack import state
from lodger.stack.inventory import Inventory, find_inventory
from lodger.stack.state import Deployment, Export, find_deployment, stopped_total, unfinished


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
    finished = [with_current_key(inventory.deployment)] if inventory.deployment else []
    say_notes([], inventory.warnings)
    found, left = [], []
    for record in (*finished, *inventory.strays):
        nodes, gone = state.existing_and_gone(record)
        say_notes(f"{node.key} no longer exists." for node in gone if record in finished and not inventory.strays)
        found.append((record, nodes))
    for record in inventory.guesses:
        nodes = state.existing_and_gone(record, if_unknown=False)[0]
        say_notes([], [f"{node.id} {FORGOTTEN}" for node in nodes])
        if not nodes or yes or (sys.stdin.isatty() and agrees("Stop these too?")):
            found.append((record, nodes))
        else:
            left.append(f"Not stopped without --yes: {', '.join(node.name for node in nodes)}.")
    if inventory.is_empty and not left and not any(nodes for _, nodes in found):
        raise LodgerError(unfinished(stack))
    _wind_up(stack, cluster, inventory, found, yes=yes, drop_uploads=drop_uploads)
    stopped = []
    for record, existing in found:
        nodes = [node for node in existing if not node.tpu]
        # Trouble in one place must not leave the other billing.
        try:
            _stop(record, nodes)
            stopped += [(record.cloud, node) for node in nodes]
            _require_nothing_unstoppable(record, existing)
        except LodgerError as error:
            left.append(str(error))
    if stopped:
        click.echo(_cost_line(stack, cluster, stopped))
    if not left and not stopped and inventory.warnings:
        left.append("The state holds no nodes, but VMs that it lacks may be running. Nothing was stopped.")
    if not left and not stopped:
        say("The cluster has no nodes.")
    elif finished and any(not node.tpu for node in found[0][1]):
        say(f"To resume, run: {start_line(stack, cluster)}")
    warn_of_interrupted(inventory, stack)
    if left:
        raise LodgerError("\n".join(left))


def _wind_up(
    stack: str,
    cluster: str | None,
    inventory: Inventory,
    found: Sequence[tuple[ClusterRecord, list[NodeRecord]]],
    *,
    yes: bool,
    drop_uploads: bool,
) -> None:
    """Raises unless the nodes may be stopped now."""
    names = {node.name for _, nodes in found for node in nodes if not node.tpu}
    work = WorkInProgress.find([record for record, _ in found], STOP, lambda node: node.name in names)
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
        if _nodes_of(find_inventory(Path.cwd(), stack, cluster)) != _nodes_of(inventory):
            raise LodgerError("The cluster's nodes have changed meanwhile, so none was stopped. Run the command again.")

    # A question and a wind-up can each take long.
    if (erased or work.has_jobs or inventory.guesses) and not yes:
        require_same_nodes()
    work.wind_up(drop_uploads=drop_uploads)
    if work.takes_time:
        require_same_nodes()


def _nodes_of(inventory: Inventory) -> set[tuple[str, str, str]]:
    records = [*inventory.strays, *([inventory.deployment.record] if inventory.deployment else [])]
    return {(node.name, node.id, node.uid) for record in records for node in record.nodes}


def _stop(record: ClusterRecord, nodes: list[NodeRecord]) -> None:
    if nodes:
        say(f"Stopping {counted(len(nodes))}.")
        clouds.live(record.cloud).stop(record, nodes)
        click.echo(f"Stopped {counted(len(nodes))}. Still billed: {', '.join(_still_billed(record, nodes))}.")
        say("What is on these disks is kept.")


def _require_nothing_unstoppable(record: ClusterRecord, existing: list[NodeRecord]) -> None:
    live = _live_queued_pools(record)
    flex_start = ", ".join(pool.pool for pool in live if not pool.tpu)
    tpus = ", ".join(dict.fromkeys(each.pool for some in (existing, live) for each in some if each.tpu))
    reasons = {
        f"Flex-start nodes cannot stop: {flex_start} will bill from the grant until the run ends.": flex_start,
        f"A stopped TPU never starts again, so these pools were not stopped and go on billing: {tpus}.": tpus,
    }
    if flex_start or tpus:
        raise LodgerError(
            f"{' '.join(reason for reason, pools in reasons.items() if pools)} "
            "To delete them with their disks, set the pool's count to 0 and run pulumi up, or run pulumi destroy."
            + " A data disk stays only with keep: true."
            * any(node.tpu and node.disks for node in existing)
        )


def _cost_line(stack: str, cluster: str | None, stopped: list[tuple[Cloud, NodeRecord]]) -> str:
    try:
        total = stopped_total(Export.read(Path.cwd(), stack), cluster, [node for _, node in stopped])
    except LodgerError:
        # The nodes have stopped, which is what the exit status tells.
        return "Cost of the stopped nodes: unknown, because the state could not be read again."
    as_of = min(clouds.prices(each).table().as_of for each, _ in stopped)
    return f"Cost of the stopped nodes: {total.in_full}.\nPrices: {basis(as_of)}."


def _still_billed(record: ClusterRecord, nodes: list[NodeRecord]) -> list[str]:
    addresses = sum(bool(node.public_ip) for node in nodes) if clouds.live(record.cloud).KEEPS_ADDRESSES else 0
    billed = ["1 boot disk" if len(nodes) == 1 else f"{len(nodes)} boot disks"]
    if disks := [disk for node in nodes for disk in node.disks]:
        kept = sum(disk.keep for disk in disks)
        size = f"{sum(disk.gb for disk in disks)} GB" + f", {kept} kept after destroy" * bool(kept)
        billed.append(f"{len(disks)} data disk{'s' * (len(disks) > 1)} ({size})")
    if addresses:
        billed.append("1 public address" if addresses == 1 else f"{addresses} public addresses")
    if record.nat:
        billed.append("the NAT gateway and its address")
    # A record of strays does not know their addresses or their NAT.
    return billed if record.name else [*billed, "any data disk, address or NAT gateway that was made for them"]


def _live_queued_pools(record: ClusterRecord) -> list[QueuedPoolRecord]:
    """Those that have nodes, or may get them."""
    if not record.queued_pools:
        return []
    found = state.survey(record)
    over = {pool for pool, request in found.requests.items() if request.state is not RequestState.QUEUED}
    over -= {node.pool for node in found.record.nodes}
    return [pool for pool in record.queued_pools if pool.pool not in over]


@click.command()
@stack_options
def start(stack: str, cluster: str | None) -> None:
    """Also updates their IP addresses in the Pulumi state and the stack outputs."""
    start_nodes(stack, cluster, report=click.echo)


def start_nodes(
    stack: str, cluster: str | None = None, *, only: Collection[str] | None = None, report: Callable[[str], None] = say
) -> None:
    """`only` has the keys of nodes. Within `launch`, stdout is the job's."""
    deployment = find_deployment(Path.cwd(), stack, cluster)
    record = deployment.record
    say_notes(f"The {pool.title} neither stops nor starts." for pool in record.queued_pools if not pool.tpu)
    existing, gone = state.existing_and_gone(record)
    nodes = [node for node in existing if not node.tpu and (only is None or node.key in only)]
    tpu_pools = dict.fromkeys(each.pool for some in (existing, record.queued_pools) for each in some if each.tpu)
    say_notes(f"The TPU pool {pool} neither stops nor starts. See: lodger status {stack}" for pool in tpu_pools)
    if gone:
        keys = ", ".join(node.key for node in gone)
        say_notes([], [f"Gone from the cloud: {keys}. To make them again, run: pulumi up --refresh --stack {stack}"])
    if not nodes:
        say("There is no node to start.")
        return
    say(f"Starting {counted(len(nodes))}.")
    live = clouds.live(record.cloud)
    live.start(record, nodes)
    if not live.KEEPS_ADDRESSES:
        _read_new_addresses(deployment)
    report(f"Started {counted(len(nodes))}.")


def _read_new_addresses(deployment: Deployment) -> None:
    stack = deployment.stack
    say("Reading the new addresses.")
    try:
        deployment.refresh()
        if deployment.has_pending_changes():
            stale = "The stack has changes pending, so its outputs keep the old addresses until the next pulumi up."
            say_notes([], [f"{stale} Lodger's commands have the new ones, and so has: lodger ssh {stack} --config"])
        else:
            deployment.update_outputs()
    except LodgerError as error:
        raise LodgerError(
            f"The nodes are running, but the outputs may hold their old addresses, because {error}\n"
            f"Fix that, and run again: lodger start {stack}"
        ) from None
