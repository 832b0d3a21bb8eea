"""`lodger status`."""

import json
import sys
from pathlib import Path

import click

from lodger.cli.deployed import TERMINAL, stack_options, warn_of_interrupted
from lodger.cli.options import print_table, say
from lodger.errors import LodgerError, Severity, select
from lodger.jobs.status import Facts, Status
from lodger.stack.inventory import find_inventory
from lodger.stack.state import unfinished

_ARMED = {True: "armed.", False: "NOT armed.", None: "whether it is armed shows only while the nodes run and answer."}


@click.command()
@stack_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
def status(stack: str, cluster: str | None, as_json: bool) -> None:
    """Also shows each node's GPUs or TPU chips, and the running jobs. Exits with 1 unless all nodes are ready."""
    inventory = find_inventory(Path.cwd(), stack, cluster)
    found = Status.find(inventory, cluster, TERMINAL)
    if inventory.is_empty and not found.leftover_nodes:
        TERMINAL.report(select(found.findings, Severity.WARNING))
        raise LodgerError(unfinished(stack))
    if as_json:
        nodes = {"nodes": [*found.nodes, *found.leftover_nodes], "pools_without_nodes": found.pools}
        more = {"jobs": found.jobs, "interrupted": inventory.interrupted, "auto_stop": found.auto_stop}
        click.echo(json.dumps({"ready": found.is_ready, **nodes, **more}, indent=2))
    else:
        _print_status(found)
    for health in found.healths.values():
        if problem := health.problem():
            say(f"{health.node.key} {problem}")
    TERMINAL.report(select(found.findings))
    warn_of_interrupted(inventory, stack)
    sys.exit(0 if found.is_ready else 1)


def _print_status(found: Status) -> None:
    # A leftover may have the name of a node in another zone, group or cloud.
    nodes = [*found.nodes, *({**node, "node": f"{node['node']} (stray)"} for node in found.leftover_nodes)]
    devices = {"gpus": "GPUS", **({"tpu_chips": "TPU CHIPS"} if any(n["tpu_chips_expected"] for n in nodes) else {})}
    rows = []
    for node in nodes:
        facts = [node[key] or "-" for key in ("node", "name", "machine", "private_ip", "public_ip", "state")]
        rows.append([*facts, "yes" if node["answers"] else "no", *(_seen(node, device) for device in devices)])
    for pool in found.pools:
        title = f"{pool['pool']} (x{pool['count']})"
        rows.append([title, "-", pool["machine"], "-", "-", pool["state"], "-", *("-" for _ in devices)])
    print_table(["NODE", "NAME", "MACHINE", "PRIVATE IP", "PUBLIC IP", "STATE", "SSH", *devices.values()], rows)
    for job in found.jobs:
        click.echo(f"Job {job['id']} has been running since {job['started']} on {', '.join(job['nodes'])}.")
    for rule in found.auto_stop:
        click.echo(f"Stops {rule['stops']}: {_ARMED[rule['armed']]}")


def _seen(node: Facts, device: str) -> str:
    seen, expected = ("?" if node[key] is None else node[key] for key in (f"{device}_seen", f"{device}_expected"))
    return f"{seen}/{expected}" if expected else "-"
