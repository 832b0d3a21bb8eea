import json
import sys
from pathlib import Path
from typing import Any

import click

from lodger import clouds
from lodger.cli.deployed import stack_options, with_current_key
from lodger.cli.options import print_table, say, say_notes
from lodger.errors import LodgerError
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.plan.survey import GONE, RUNNING, STOPPED, Survey
from lodger.remote import cloud
from lodger.remote.fleet import open_fleet
from lodger.remote.health import Health, expected_gpus, probe
from lodger.remote.jobs import jobs_from
from lodger.remote.state import find_deployment
from lodger.system import programs

_UNKNOWN = "unknown"


@click.command()
@stack_options
@click.option("--json", "as_json", is_flag=True, help="Print `ready`, `nodes`, `pools_without_nodes` and `jobs`.")
def status(stack: str, cluster: str | None, as_json: bool) -> None:
    """Also shows the GPUs that each sees, and the running jobs. Exits with 1 unless all are ready."""
    stored = with_current_key(find_deployment(Path.cwd(), stack, cluster))
    found = _survey(stored)
    record = found.record if found else stored
    power = {node.name: found.power[node.name] if found else _UNKNOWN for node in record.nodes}
    healths = _probe(record, [node for node in record.nodes if power[node.name] in (RUNNING, _UNKNOWN)])
    nodes = [_node_facts(node, power[node.name], healths.get(node.name)) for node in record.nodes]
    pools = [
        {
            "pool": pool.pool,
            "machine": pool.machine,
            "count": pool.count,
            "state": found.requests[pool.pool].state if found else _UNKNOWN,
        }
        for pool in record.queued_pools
    ]
    ready = not pools and all(node["problem"] is None for node in nodes)
    jobs = [job.as_json() for job in jobs_from((health.node, health.jobs) for health in healths.values())]
    if as_json:
        click.echo(json.dumps({"ready": ready, "nodes": nodes, "pools_without_nodes": pools, "jobs": jobs}, indent=2))
    else:
        _print(nodes, pools)
        for job in jobs:
            click.echo(f"Job {job['id']} has been running since {job['started']} on {', '.join(job['nodes'])}.")
    for health in healths.values():
        if problem := health.problem():
            say(f"{health.node.key} {problem}")
    say_notes(_advice(stack, stored, found) if found else ())
    sys.exit(0 if ready else 1)


def _survey(record: ClusterRecord) -> Survey | None:
    program = clouds.live(record.cloud).PROGRAM
    if not programs.is_installed(program):
        say_notes([f"{program} is not on PATH, so this shows only what the state and SSH can tell."])
        return None
    try:
        return cloud.survey(record)
    except LodgerError as error:
        say_notes([], [f"This shows only what the state and SSH can tell, because {error}"])
        return None


def _probe(record: ClusterRecord, nodes: list[NodeRecord]) -> dict[str, Health]:
    if not nodes:
        return {}
    with open_fleet(record) as fleet:
        return {health.node.name: health for health in fleet.each(nodes, lambda node: probe(fleet, node))}


def _node_facts(node: NodeRecord, power: str, health: Health | None) -> dict[str, Any]:
    return {
        "node": node.key,
        **node.as_output(),
        "state": RUNNING if health and health.answers else power,
        "answers": bool(health and health.answers),
        "gpus_expected": expected_gpus(node),
        "gpus_seen": health.gpus if health and health.answers else None,
        "problem": health.problem() if health else f"is {power}",
    }


def _print(nodes: list[dict[str, Any]], pools: list[dict[str, Any]]) -> None:
    rows = []
    for node in nodes:
        seen, expected = ("?" if node[key] is None else node[key] for key in ("gpus_seen", "gpus_expected"))
        facts = [node[key] or "-" for key in ("node", "name", "machine", "private_ip", "public_ip", "state")]
        rows.append([*facts, "yes" if node["answers"] else "no", f"{seen}/{expected}" if expected else "-"])
    rows += [
        [f"{pool['pool']} (x{pool['count']})", "-", pool["machine"], "-", "-", pool["state"], "-", "-"]
        for pool in pools
    ]
    print_table(["NODE", "NAME", "MACHINE", "PRIVATE IP", "PUBLIC IP", "STATE", "SSH", "GPUS"], rows)


def _advice(stack: str, stored: ClusterRecord, found: Survey) -> list[str]:
    advice = [request.explanation for request in found.requests.values()]
    if GONE in found.power.values():
        advice.append(f"To make nodes that are gone again, run: pulumi up --refresh --stack {stack}")
    if STOPPED in found.power.values():
        advice.append(f"To start the stopped nodes, run: lodger start {stack}")
    elif found.moved_since(stored):
        advice.append(f"The state holds old addresses. To read the new ones, run: lodger start {stack}")
    return advice
