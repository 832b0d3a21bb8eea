import os
import signal
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

import click

from lodger.cli.deployed import counted, stack_options, with_current_key
from lodger.cli.options import input_options, say, say_notes
from lodger.errors import InputError, LodgerError
from lodger.plan.names import slug
from lodger.remote import programs
from lodger.remote.client import open_client
from lodger.remote.fleet import Fleet
from lodger.remote.output import Masker
from lodger.remote.pool_task import PoolTask, pool_tasks
from lodger.remote.record import ClusterRecord, NodeRecord
from lodger.remote.runner import Log, Runner
from lodger.remote.state import find_deployment
from lodger.remote.steps import plan_work
from lodger.remote.waiting import Patience, wait_for_grants, wait_for_nodes
from lodger.spec.findings import Findings
from lodger.spec.task import Task
from lodger.target import Loaded, Target

_COLORS = ("cyan", "green", "magenta", "yellow", "blue")


@click.command()
@stack_options
@input_options
@click.option("--skip-setup", is_flag=True, help="Only copy the files and run `run`.")
@click.option(
    "--wait", type=click.IntRange(min=0), default=1200, show_default=True, metavar="SECONDS",
    help="How long to wait for the nodes to be ready.",
)  # fmt: skip
def run(
    stack: str, cluster: str | None, files: tuple[str, ...], sets: tuple[str, ...], skip_setup: bool, wait: int
) -> None:
    """Copy the task's files to all nodes and run its commands there. Ctrl-C stops them.

    The task is read from the config as it is now, so an edit needs no `pulumi up`.
    """
    loaded = Target(stack, files, sets).load(Path.cwd())
    deployment = find_deployment(Path.cwd(), stack, cluster)
    record = with_current_key(deployment, loaded.plan.spec)
    tasks = _tasks(loaded, record, deployment.project.root)
    masker = Masker(secret for task in tasks.values() for secret in task.secrets)
    driverless = [pool.name for pool in loaded.plan.pools if pool.settings.gpu_driver == "none"]
    run_id = f"{slug(record.name)}-{datetime.now(UTC):%Y-%m-%d-%H-%M-%S}"
    patience = Patience(wait)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        record = wait_for_grants(record, patience, say)
        with open_client(record) as client:
            fleet = Fleet(client, masker)
            healths = wait_for_nodes(fleet, stack, driverless, patience, say)
            Runner(fleet, _log(record), say).run(plan_work(healths, tasks, run_id, skip_setup=skip_setup))
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)
    say(f"Done on {counted(record.nodes)}.")


def _tasks(loaded: Loaded, record: ClusterRecord, root: Path) -> dict[str, PoolTask]:
    pools = dict.fromkeys([*(node.pool for node in record.nodes), *(pool.pool for pool in record.queued_pools)])
    if not pools:
        raise LodgerError("The cluster has no nodes. Raise a pool's count and run pulumi up.")
    findings = Findings(loaded.layers)
    for pool in loaded.plan.pools:
        if pool.count and pool.name not in pools:
            findings.note(("pools", pool.name), "is not deployed, so nothing runs on it.")
    tasks = pool_tasks(loaded.plan.spec, pools, root, os.environ, findings)
    if all(each.task == Task() for each in tasks.values()):
        raise InputError.at(
            "task", "is empty. Add one to the stack file, or pass --from FILE or --set task.run=COMMAND"
        )
    if any(each.copies for each in tasks.values()):
        programs.require("rsync")
    say_notes(dict.fromkeys(findings.notes))
    return tasks


def _log(record: ClusterRecord) -> Log:
    width = max(len(node.key) for node in record.nodes)
    prefixes = {
        node.name: click.style(f"{node.key:<{width}} |", fg=_COLORS[rank % len(_COLORS)])
        for rank, node in enumerate(record.nodes)
    }
    lock = threading.Lock()

    def log(node: NodeRecord, line: str) -> None:
        with lock:
            click.echo(f"{prefixes[node.name]} {line}")

    return log
