import os
import re
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from lodger.cli.attached import start_and_follow
from lodger.cli.deployed import stack_options, with_current_key
from lodger.cli.options import input_options, say, say_notes, wait_option, warn
from lodger.cli.own_program import as_deployed
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError
from lodger.node.jobs import RUNNING
from lodger.plan.record import NodeRecord
from lodger.remote.buckets import BucketAccess
from lodger.remote.connection import NodeError
from lodger.remote.fleet import Fleet, open_fleet
from lodger.remote.health import probe
from lodger.remote.jobs import Job, jobs_from, list_jobs, new_task_id
from lodger.remote.launch import copy_files, start_job
from lodger.remote.run_request import RunRequest, plan_run
from lodger.remote.state import Deployment, find_deployment
from lodger.remote.steps import JobSettings, NodeWork, plan_work
from lodger.remote.upkeep import ready_scripts
from lodger.remote.waiting import Timeout, wait_for_grants, wait_for_nodes
from lodger.system.programs import on_signal
from lodger.task.digest import task_digest


class BusyError(LodgerError):
    """A job that was to run alone has not started."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(f"The nodes are busy with job {', '.join(job.id for job in jobs)}.")
        self.jobs = jobs


@click.command()
@stack_options
@input_options
@click.option("--detach", "-d", is_flag=True, help="Return once the files are copied and the job has started.")
@click.option("--task", "task_file", metavar="FILE", type=click.Path(), help="Run this task instead of the stack's.")
@click.option("--pool", "pools", multiple=True, metavar="NAME", help="Run only on this pool's nodes.")
@click.option("--skip-setup", is_flag=True, help="Skip `setup` and Ray's commands.")
@click.option("--task-id", metavar="ID", help="Reuse an earlier job's SKYPILOT_TASK_ID, to resume its work.")
@wait_option
def run(
    stack: str,
    cluster: str | None,
    files: tuple[str, ...],
    sets: tuple[str, ...],
    detach: bool,
    task_file: str | None,
    pools: tuple[str, ...],
    skip_setup: bool,
    task_id: str | None,
    wait: int,
) -> None:
    """Copies the task's files to the nodes first. Ctrl-C and a lost connection leave the job running.
    The task is read from the current config, so you can edit it without running `pulumi up`.
    """
    if task_id is not None and not re.fullmatch(r"\w[\w.-]*", task_id, re.ASCII):
        raise InputError.at("--task-id", f"is not a task id. Copy one from: lodger jobs {stack}")
    run_task(
        stack,
        cluster=cluster,
        files=files,
        sets=sets,
        detach=detach,
        task_file=task_file,
        pools=pools,
        skip_setup=skip_setup,
        task_id=task_id,
        wait=wait,
    )


def run_task(
    stack: str,
    *,
    wait: int,
    cluster: str | None = None,
    files: tuple[str, ...] = (),
    sets: tuple[str, ...] = (),
    detach: bool = False,
    task_file: str | None = None,
    pools: tuple[str, ...] = (),
    skip_setup: bool = False,
    task_id: str | None = None,
    alone: bool = False,
) -> None:
    """With `alone`, a job on any of its nodes raises a `BusyError`."""
    target = as_deployed(Target(stack, files, sets), cluster)
    loaded = target.load(Path.cwd())
    deployment = find_deployment(Path.cwd(), stack, cluster)
    record = with_current_key(deployment, loaded.plan.spec)
    request = plan_run(target, loaded, record, deployment.project, task_file, pools)
    say_notes(request.notes, request.warnings)
    if skip_setup and not any(each.task.run for each in request.tasks.values()):
        warn("With --skip-setup and no task.run, no command of the task runs.")
    timeout, task_id = Timeout(wait), task_id or new_task_id(record.name)
    try:
        with on_signal(signal.SIGTERM, signal.default_int_handler):
            record = wait_for_grants(record, request.tasks, timeout, say)
            with open_fleet(record) as fleet:
                work = _prepare(fleet, deployment, request, timeout, task_id, skip_setup=skip_setup, alone=alone)
                copy_files(fleet, work, say, warn)
                if alone:
                    # Another command may have started one during the copy.
                    _require_idle(fleet, [each.node for each in work], stack)
                start = partial(start_job, fleet, work, task_id, task_digest(request.plan), warn)
                start_and_follow(fleet, start, stack, detach=detach)
    except KeyboardInterrupt:
        say("Interrupted before the job started.")
        sys.exit(128 + signal.SIGINT)


def _require_idle(fleet: Fleet, nodes: Sequence[NodeRecord], stack: str) -> None:
    """The error holds each job whole, with its other nodes."""
    if any(health.jobs for health in fleet.each(nodes, partial(probe, fleet))):
        jobs = [job for job in list_jobs(fleet, stack)[0] if job.state == RUNNING and job.results.keys() & nodes]
        if jobs:
            raise BusyError(jobs)


def _prepare(
    fleet: Fleet,
    deployment: Deployment,
    request: RunRequest,
    timeout: Timeout,
    task_id: str,
    *,
    skip_setup: bool,
    alone: bool,
) -> list[NodeWork]:
    record, stack = fleet.client.record, deployment.stack
    nodes = request.nodes_in(record)
    driverless = [pool.name for pool in request.plan.pools if pool.settings.gpu_driver == "none"]
    healths = wait_for_nodes(fleet, nodes, stack, driverless, timeout, say)
    if alone:
        _require_idle(fleet, nodes, stack)
    ready_scripts(fleet, healths, timeout, say, warn, is_wanted=request.plan.spec.node_script)
    for job in jobs_from((health.node, health.jobs) for health in healths):
        warn(f"Job {job.id} is still running, on the same GPUs and files. To stop it: lodger cancel {stack} {job.id}")
    access = BucketAccess(request.plan.spec, os.environ, deployment.identity)
    tasks = {name: task.signed_in(access) for name, task in request.tasks.items()}
    say_notes(access.notes)
    head, token = record.head_node or nodes[0], None
    starts_ray = any(each.task.ray.head_start or each.task.ray.worker_start for each in tasks.values())
    if starts_ray and head in nodes and not skip_setup:
        try:
            token = fleet.ask(head, "ray_token")
        except NodeError as error:
            raise LodgerError(f"{head.key} gave no token for Ray: {error}") from None
    return plan_work(
        healths, tasks, JobSettings(task_id, skip_setup, head, token, request.share.gpus, deployment.identity)
    )
