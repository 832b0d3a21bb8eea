from collections.abc import Callable, Collection
from pathlib import Path

import click

from lodger import clouds
from lodger.cli.deployed import counted, stack_options
from lodger.cli.options import say, say_notes
from lodger.errors import LodgerError
from lodger.remote import cloud
from lodger.remote.state import Deployment, find_deployment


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
    existing, gone = cloud.existing_and_gone(record)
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
