import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from lodger.cli.deployed import stack_options, with_current_key
from lodger.cli.job_output import Terminal, ending, how_to_follow, require_success
from lodger.cli.options import input_options, say, say_notes, warn
from lodger.errors import LodgerError
from lodger.node.jobs import RUNNING, SUCCEEDED
from lodger.plan.names import slug
from lodger.remote.buckets import BucketAccess
from lodger.remote.connection import NodeError, UnreachableError
from lodger.remote.fleet import Fleet, open_fleet
from lodger.remote.following import Follower
from lodger.remote.jobs import jobs_from
from lodger.remote.launch import copy_files, start_job
from lodger.remote.run_request import RunRequest, plan_run
from lodger.remote.state import Deployment, find_deployment
from lodger.remote.steps import MOUNTS, JobSettings, NodeWork, plan_work
from lodger.remote.waiting import Patience, wait_for_grants, wait_for_nodes
from lodger.target import Target


@click.command()
@stack_options
@input_options
@click.option("--detach", "-d", is_flag=True, help="Return once the files are copied and the job has started.")
@click.option("--task", "task_file", metavar="FILE", type=click.Path(), help="Run this task in place of the stack's.")
@click.option("--pool", "pools", multiple=True, metavar="NAME", help="Run only on this pool's nodes.")
@click.option("--skip-setup", is_flag=True, help="Leave out `setup` and Ray's commands.")
@click.option(
    "--wait", type=click.IntRange(min=0), default=1200, show_default=True, metavar="SECONDS",
    help="How long to wait for the nodes to be ready.",
)  # fmt: skip
def run(
    stack: str,
    cluster: str | None,
    files: tuple[str, ...],
    sets: tuple[str, ...],
    detach: bool,
    task_file: str | None,
    pools: tuple[str, ...],
    skip_setup: bool,
    wait: int,
) -> None:
    """Copy the task's files to the nodes, and run its commands there as a job.

    Ctrl-C cancels the job. If the connection is lost, the job goes on. The task is read from the config as it is now,
    so an edit needs no `pulumi up`.
    """
    target = Target(stack, files, sets)
    loaded = target.load(Path.cwd())
    deployment = find_deployment(Path.cwd(), stack, cluster)
    record = with_current_key(deployment, loaded.plan.spec)
    request = plan_run(target, loaded, record, deployment.project, task_file, pools)
    say_notes(request.notes, request.plan.task_warnings)
    patience = Patience(wait)
    try:
        with _on_signal(signal.SIGTERM, signal.default_int_handler):
            record = wait_for_grants(record, request.tasks, patience, say)
            with open_fleet(record) as fleet:
                work = _prepare(fleet, deployment, request, patience, skip_setup=skip_setup)
                copy_files(fleet, work, say, warn)
                _start_and_follow(fleet, work, stack, detach=detach)
    except KeyboardInterrupt:
        say("Interrupted before the job started.")
        sys.exit(128 + signal.SIGINT)


def _prepare(
    fleet: Fleet, deployment: Deployment, request: RunRequest, patience: Patience, *, skip_setup: bool
) -> list[NodeWork]:
    record, stack = fleet.client.record, deployment.stack
    nodes = request.nodes_in(record)
    driverless = [pool.name for pool in request.plan.pools if pool.settings.gpu_driver == "none"]
    healths = wait_for_nodes(fleet, nodes, stack, driverless, patience, say)
    for job in jobs_from((health.node, health.jobs) for health in healths):
        warn(f"Job {job.id} is still running, on the same GPUs and files. To stop it: lodger cancel {stack} {job.id}")
    access = BucketAccess(request.plan.spec, os.environ, deployment.identity)
    tasks = {name: task.signed_in(access) for name, task in request.tasks.items()}
    say_notes(access.notes)
    head, token = record.head_node or nodes[0], None
    if (
        head in nodes
        and not skip_setup
        and any(each.task.ray.head_start or each.task.ray.worker_start for each in tasks.values())
    ):
        try:
            token = fleet.ask(head, "ray_token")
        except (UnreachableError, NodeError) as error:
            raise LodgerError(f"{head.key} gave no token for Ray: {error}") from None
    task_id = f"{slug(record.name)}-{datetime.now(UTC):%Y-%m-%d-%H-%M-%S}"
    return plan_work(
        healths, tasks, JobSettings(task_id, skip_setup, head, token, request.share.gpus, deployment.identity)
    )


def _start_and_follow(fleet: Fleet, work: list[NodeWork], stack: str, *, detach: bool) -> None:
    cancel, interrupts = threading.Event(), []

    def interrupt(number: int, _frame: object) -> None:
        """SIGTERM only detaches, since a laptop sends it when it shuts down."""
        interrupts.append(number)
        if number != signal.SIGINT or cancel.is_set():
            fleet.stop()
            return
        cancel.set()
        os.write(2, b"Cancelling the job. Press Ctrl-C again to leave without waiting.\n")

    with _on_signal(signal.SIGINT, interrupt), _on_signal(signal.SIGTERM, interrupt):
        job = start_job(fleet, work, warn)
        if not detach:
            say(f"Job {job.id} has started. Ctrl-C cancels it, and a lost connection leaves it running.")
        # A mount that fails must not go unseen.
        if not detach or MOUNTS in job.stages or cancel.is_set():
            follower = Follower(fleet, job, Terminal(job, to_stderr=detach), cancel)
            job = follower.to_the_end(stands_in=True, last_stage=MOUNTS if detach else None)
    if interrupts:
        say(ending(job, stack))
        sys.exit(128 + interrupts[0])
    if detach and job.is_known and job.state in (RUNNING, SUCCEEDED):
        click.echo(job.id)
        say(f"Job {job.id} has started.\n{how_to_follow(job, stack)}")
    else:
        require_success(job, stack)


@contextmanager
def _on_signal(number: int, handler: Callable[[int, Any], Any]) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)
