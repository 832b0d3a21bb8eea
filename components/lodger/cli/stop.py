import sys
from pathlib import Path

import click

from lodger import clouds
from lodger.cli.deployed import counted, stack_options
from lodger.cli.options import say, say_notes
from lodger.errors import LodgerError
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.plan.survey import RequestState
from lodger.remote import cloud
from lodger.remote.state import find_deployment


@click.command()
@stack_options
@click.option("--yes", "-y", is_flag=True, help="Do not ask before local SSDs are erased.")
def stop(stack: str, cluster: str | None, yes: bool) -> None:
    """Exits with 1 if any node goes on billing."""
    deployment = find_deployment(Path.cwd(), stack, cluster)
    record = deployment.record
    nodes, gone = cloud.existing_and_gone(record)
    say_notes(f"{node.key} no longer exists." for node in gone)
    if scratch := [node.key for node in nodes if node.local_ssd]:
        say_notes([], [f"Stopping erases the local SSDs of {', '.join(scratch)}."])
        if not yes and sys.stdin.isatty():
            click.confirm("Stop?", abort=True, err=True)
    if nodes:
        say(f"Stopping {counted(len(nodes))}.")
        clouds.live(record.cloud).stop(record, nodes)
        click.echo(f"Stopped {counted(len(nodes))}. Still billed: {', '.join(_still_billed(record, nodes))}.")
        say(f"To resume, run: lodger start {stack}")
    elif not record.queued_pools:
        say("The cluster has no nodes.")
    left = []
    if pools := _live_flex_start_pools(record):
        left.append(
            f"Flex-start nodes cannot stop: {', '.join(pools)} will bill from the grant until the run ends. "
            "To delete them with their disks, set the pool's count to 0 and run pulumi up, or run pulumi destroy."
        )
    if deployment.unlisted:
        left.append(
            f"Not stopped, because the pulumi up that made them did not finish: {', '.join(deployment.unlisted)}. "
            "Finish it or undo the edit, run pulumi up, and stop again."
        )
    if left:
        raise LodgerError("\n".join(left))


def _still_billed(record: ClusterRecord, nodes: list[NodeRecord]) -> list[str]:
    addresses = sum(bool(node.public_ip) for node in nodes) if clouds.live(record.cloud).KEEPS_ADDRESSES else 0
    billed = ["1 boot disk" if len(nodes) == 1 else f"{len(nodes)} boot disks"]
    if addresses:
        billed.append("1 public address" if addresses == 1 else f"{addresses} public addresses")
    if record.nat:
        billed.append("the NAT gateway and its address")
    return billed


def _live_flex_start_pools(record: ClusterRecord) -> list[str]:
    requests = cloud.survey(record).requests if record.queued_pools else {}
    over = {pool for pool, request in requests.items() if request.state is not RequestState.QUEUED}
    return [pool.pool for pool in record.queued_pools if pool.pool not in over]
