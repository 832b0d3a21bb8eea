"""`lodger status`."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from lodger.cli.deployed import (
    FORGOTTEN,
    current_spec,
    stack_options,
    start_line,
    warn_of_interrupted,
    with_current_key,
)
from lodger.cli.options import print_table, say, say_notes
from lodger.config.target import Target
from lodger.errors import LodgerError, Topic, select
from lodger.jobs.fleet import open_fleet
from lodger.jobs.health import Health, expected_gpus, probe
from lodger.jobs.records import jobs_from
from lodger.jobs.upkeep import CANNOT_TELL, not_armed, unmet, unmounted
from lodger.model import clouds, node_script
from lodger.model.live import FAILED, GONE, RUNNING, RequestState, Survey
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.loader import LOADER
from lodger.node.upkeep.service import AUTO_STOP
from lodger.settings.models import ClusterSpec
from lodger.stack import state as cloud
from lodger.stack.inventory import find_inventory
from lodger.stack.state import Deployment, unfinished
from lodger.system import programs


def stop_facts(
    record: ClusterRecord, configured: Mapping[str, str], existing: Sequence[NodeRecord], healths: Mapping[str, Health]
) -> list[dict[str, Any]]:
    """An item for each rule. `configured` has those of today's config. `armed` is None when it cannot be told."""
    facts = []
    for rule, words in record.auto_stop.items():
        reasons = {node.key: why for node in existing if (why := not_armed(rule, node, healths.get(node.name)))}
        is_open = not existing or set(reasons.values()) == {CANNOT_TELL}
        facts.append({"rule": rule, "stops": words, "armed": None if is_open else not reasons, "why_not": reasons})
    for rule, words in configured.items() - record.auto_stop.items():
        reasons = {node.key: "it is in the config alone. Run pulumi up." for node in record.nodes}
        facts.append({"rule": rule, "stops": words, "armed": False, "why_not": reasons})
    return sorted(facts, key=lambda each: each["rule"])


def stop_line(facts: Mapping[str, Any]) -> str:
    state = {
        True: "armed.",
        False: "NOT armed.",
        None: "whether it is armed shows only while the nodes run and answer.",
    }
    return f"Stops {facts['stops']}: {state[facts['armed']]}"


def keep_warnings(record: ClusterRecord, spec: ClusterSpec) -> Iterator[str]:
    for node in (node for node in record.nodes if node.pool in spec.pools):
        for disk in node.disks:
            if not disk.keep and (wanted := spec.pools[node.pool].disks.get(disk.name)) and wanted.keep:
                where = f"pools.{node.pool}.disks.{disk.name}.keep"
                yield f"{where} is in the config alone, so destroy would still delete the disk. Run pulumi up."


def stop_warnings(facts: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for each in facts:
        for why in dict.fromkeys(why for why in each["why_not"].values() if why != CANNOT_TELL):
            nodes = ", ".join(node for node, own in each["why_not"].items() if own == why)
            yield f"auto_stop.{each['rule']} ({each['stops']}) is not armed on {nodes}: {why}"


def unmet_warnings(healths: Sequence[Health]) -> Iterator[str]:
    for health in healths:
        for setting, problem in unmet(health).items():
            if setting != AUTO_STOP:
                yield f"{health.node.key}: {setting}: {problem}"


def script_notes(record: ClusterRecord, healths: Sequence[Health], stack: str) -> Iterator[str]:
    lacking = [health.node for health in healths if _needs_script(health)]
    if lacking and record.node_script:
        pools = "".join(f" --pool {pool}" for pool in dict.fromkeys(node.pool for node in lacking))
        yield (
            f"The node script is missing, stopped or out of date on {', '.join(node.key for node in lacking)}. "
            f"Any lodger run installs it, such as: lodger run {stack}{pools} --skip-setup --set task.run=true"
        )


def _needs_script(health: Health) -> bool:
    report = health.script
    if report is None or report["problems"] is None:
        return True
    # The loader is enough until there is a job to wind up.
    return bool(health.jobs) if report["version"] == LOADER else report["version"] != node_script.version()


_UNKNOWN = "unknown"
_FULL = "has a full disk"
_FULL_ADVICE = "Its jobs cannot write files, and their logs may have gaps. Free space with lodger run or lodger ssh."
_STRAY = "is from a pulumi up that did not finish, or still runs."


@click.command()
@stack_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
def status(stack: str, cluster: str | None, as_json: bool) -> None:
    """Also shows each node's GPUs or TPU chips, and the running jobs. Exits with 1 unless all nodes are ready."""
    inventory = find_inventory(Path.cwd(), stack, cluster)
    report = _Report(stack, cluster, warnings=[*inventory.warnings])
    if inventory.deployment:
        spec = current_spec(inventory.deployment)
        report.add_finished(with_current_key(inventory.deployment, spec), spec.auto_stop.rules if spec else {})
        report.warnings += keep_warnings(inventory.deployment.record, spec) if spec else ()
        report.warnings += _existing_warnings(inventory.deployment, has_config=spec is not None)
    for record in inventory.strays:
        report.add_unfinished(record, _STRAY, if_unknown=True)
    for record in inventory.guesses:
        report.add_unfinished(record, FORGOTTEN, if_unknown=False)
    nodes, pools = report.nodes, report.pools
    if inventory.is_empty and not nodes:
        say_notes([], report.warnings)
        raise LodgerError(unfinished(stack))
    if not inventory.interrupted and not inventory.is_empty and (inventory.strays or not inventory.deployment):
        report.notes.append("The last pulumi up did not finish. Run it again, or run pulumi destroy.")
    is_whole = inventory.deployment is not None and not inventory.interrupted
    ready = is_whole and not pools and all(node["problem"] is None for node in nodes)
    jobs = [job.as_json() for job in jobs_from((health.node, health.jobs) for health in report.healths.values())]
    if as_json:
        facts = {"nodes": nodes, "pools_without_nodes": pools, "jobs": jobs, "interrupted": inventory.interrupted}
        click.echo(json.dumps({"ready": ready, **facts, "auto_stop": report.stops}, indent=2))
    else:
        _print(nodes, pools)
        for job in jobs:
            click.echo(f"Job {job['id']} has been running since {job['started']} on {', '.join(job['nodes'])}.")
        for stop in report.stops:
            click.echo(stop_line(stop))
    for health in report.healths.values():
        if problem := health.problem():
            say(f"{health.node.key} {problem}")
    say_notes(dict.fromkeys(report.notes), dict.fromkeys(report.warnings))
    warn_of_interrupted(inventory, stack)
    sys.exit(0 if ready else 1)


@dataclass
class _Report:
    stack: str
    cluster: str | None
    nodes: list[dict[str, Any]] = field(default_factory=list)
    pools: list[dict[str, Any]] = field(default_factory=list)
    healths: dict[str, Health] = field(default_factory=dict)
    stops: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_finished(self, stored: ClusterRecord, stop_rules: dict[str, str]) -> None:
        found = self._survey(stored)
        record = found.record if found else stored
        power = {node.name: found.power[node.name] if found else _UNKNOWN for node in record.nodes}
        self.healths = _probe(record, [node for node in record.nodes if power[node.name] in (RUNNING, _UNKNOWN)])
        self.nodes += [_node_facts(node, power[node.name], self.healths.get(node.name)) for node in record.nodes]
        self.pools += _pool_facts(record, found)
        self.notes += _advice(self.stack, self.cluster, stored, found) if found else ()
        answering = [health for health in self.healths.values() if health.answers]
        existing = [node for node in record.nodes if power[node.name] != GONE]
        self.stops = stop_facts(record, stop_rules, existing, self.healths)
        self.notes += script_notes(record, answering, self.stack)
        self.warnings += [*unmet_warnings(answering), *stop_warnings(self.stops)]
        self.warnings += [f"{health.node.key} {_FULL}. {_FULL_ADVICE}" for health in answering if health.is_disk_full]

    def add_unfinished(self, stored: ClusterRecord, problem: str, *, if_unknown: bool) -> None:
        """Adds what exists. `if_unknown` says whether to add it all when the cloud cannot be asked."""
        found = self._survey(stored)
        if not found and not if_unknown:
            return
        record = found.record if found else stored
        power = {node.name: found.power[node.name] if found else _UNKNOWN for node in record.nodes}
        nodes = [node for node in record.nodes if power[node.name] != GONE]
        self.nodes += [{**_node_facts(node, power[node.name], None), "problem": problem} for node in nodes]
        self.pools += [pool for pool in _pool_facts(record, found) if pool["state"] in (RequestState.QUEUED, _UNKNOWN)]
        self.warnings += [f"{node.id or node.name} {problem}" for node in nodes]

    def _survey(self, record: ClusterRecord) -> Survey | None:
        program = clouds.live(record.cloud).PROGRAM
        if not programs.is_installed(program):
            self.notes.append(f"{program} is not on PATH, so this shows only what the state and SSH can tell.")
            return None
        try:
            return cloud.survey(record)
        except LodgerError as error:
            self.warnings.append(f"This shows only what the state and SSH can tell, because {error}")
            return None


def _existing_warnings(deployment: Deployment, *, has_config: bool) -> Sequence[str]:
    """What is unsafe on the nodes as they were made, and which edit mends it."""
    export = deployment.export
    try:
        arguments = None if has_config else next(iter(export.arguments(deployment.components)), None)
        plan = Target(export.stack, arguments=arguments).load(export.project.root, state=export).plan
        return [str(each) for each in select(plan.findings, topic=Topic.EXISTING_NODES)]
    except LodgerError:
        # A mistake in the stack file must not hide the nodes.
        return ()


def _probe(record: ClusterRecord, nodes: list[NodeRecord]) -> dict[str, Health]:
    if not nodes:
        return {}
    with open_fleet(record) as fleet:
        return {health.node.name: health for health in fleet.each(nodes, lambda node: probe(fleet, node))}


def _node_facts(node: NodeRecord, power: str, health: Health | None) -> dict[str, Any]:
    return {
        "node": node.key,
        **node.as_output(),
        "id": node.id,
        "state": RUNNING if health and health.answers else power,
        "answers": bool(health and health.answers),
        "gpus_expected": expected_gpus(node),
        "gpus_seen": health.gpus if health and health.answers else None,
        "tpu_chips_expected": node.tpu.chips if node.tpu else 0,
        "tpu_chips_seen": health.tpu_chips if health and health.answers else None,
        "node_script": health.script is not None if health and health.answers else None,
        "problem": _problem(health) if health else f"is {power}",
    }


def _problem(health: Health) -> str | None:
    return health.problem() or unmounted(health) or (_FULL if health.is_disk_full else None)


def _pool_facts(record: ClusterRecord, found: Survey | None) -> list[dict[str, Any]]:
    return [
        {
            **pool.model_dump(include={"pool", "machine", "count"}),
            "state": found.requests[pool.pool].state if found else _UNKNOWN,
        }
        for pool in record.queued_pools
    ]


def _print(nodes: list[dict[str, Any]], pools: list[dict[str, Any]]) -> None:
    counted = {"gpus": "GPUS", **({"tpu_chips": "TPU CHIPS"} if any(n["tpu_chips_expected"] for n in nodes) else {})}
    rows = []
    for node in nodes:
        facts = [node[key] or "-" for key in ("node", "name", "machine", "private_ip", "public_ip", "state")]
        # It may have the name of a node in another zone, group or cloud.
        facts[0] += " (stray)" * (node["problem"] in (_STRAY, FORGOTTEN))
        rows.append([*facts, "yes" if node["answers"] else "no", *(_seen(node, what) for what in counted)])
    rows += [
        [f"{pool['pool']} (x{pool['count']})", "-", pool["machine"], "-", "-", pool["state"], "-", *"-" * len(counted)]
        for pool in pools
    ]
    print_table(["NODE", "NAME", "MACHINE", "PRIVATE IP", "PUBLIC IP", "STATE", "SSH", *counted.values()], rows)


def _seen(node: dict[str, Any], what: str) -> str:
    seen, expected = ("?" if node[key] is None else node[key] for key in (f"{what}_seen", f"{what}_expected"))
    return f"{seen}/{expected}" if expected else "-"


def _advice(stack: str, cluster: str | None, stored: ClusterRecord, found: Survey) -> list[str]:
    advice = found.explanations
    if GONE in found.power.values():
        advice.append(f"To make nodes that are gone again, run: pulumi up --refresh --stack {stack}")
    if FAILED in found.power.values():
        advice.append(f"A failed node may still bill. To try it again, run: pulumi up --refresh --stack {stack}")
    if any(not node.tpu for node in found.stopped):
        advice.append(f"To start the stopped nodes, run: {start_line(stack, cluster)}")
    elif found.moved_since(stored):
        advice.append(f"The state holds old addresses. To read the new ones, run: {start_line(stack, cluster)}")
    return advice
