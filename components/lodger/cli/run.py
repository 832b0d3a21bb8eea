import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from lodger.cli.deployed import stack_options, with_current_key
from lodger.cli.jobs import attach, how_to_follow, start_and_follow
from lodger.cli.options import Command, input_options, say, say_notes, wait_option, warn
from lodger.cli.own_program import as_deployed
from lodger.config.overrides import check_overrides
from lodger.config.target import Loaded, Target
from lodger.errors import InputError, LodgerError
from lodger.jobs.buckets import BucketAccess
from lodger.jobs.fleet import Fleet, open_fleet
from lodger.jobs.health import probe
from lodger.jobs.records import Job, jobs_from, list_jobs, new_task_id
from lodger.jobs.request import RunRequest, plan_run
from lodger.jobs.ssh import NodeError
from lodger.jobs.start import copy_files, start_job
from lodger.jobs.steps import JobSettings, NodeWork, plan_work
from lodger.jobs.upkeep import ready_scripts
from lodger.jobs.waiting import wait_for_grants, wait_for_nodes
from lodger.model.record import NodeRecord
from lodger.node.jobs import RUNNING
from lodger.planner.task import task_digest
from lodger.stack.state import Deployment, find_deployment
from lodger.system.programs import Timeout, on_signal


class BusyError(LodgerError):
    """A job that was to run alone has not started."""

    def __init__(self, jobs: Sequence[Job], stack: str) -> None:
        lines = [f"Job {job.id} is running on the same nodes, and is not known to be this task." for job in jobs]
        lines += [how_to_follow(jobs[-1], stack), f"To run the task beside it: lodger run {stack}"]
        super().__init__("\n".join(["The task has not started.", *lines]))
        self.jobs = jobs


def _checked_task_id(_context: click.Context, _parameter: click.Parameter, task_id: str | None) -> str | None:
    if task_id is not None and not re.fullmatch(r"\w[\w.-]*", task_id, re.ASCII):
        raise InputError.at("--task-id", "is not a task id. Copy one from the output of lodger jobs.")
    return task_id


def task_id_option(command: Command) -> Command:
    text = "Reuse an earlier job's SKYPILOT_TASK_ID, to resume its work."
    return click.option("--task-id", metavar="ID", callback=_checked_task_id, help=text)(command)


@click.command()
@stack_options
@input_options
@click.option("--detach", "-d", is_flag=True, help="Return once the files are copied and the job has started.")
@click.option("--task", "task_file", metavar="FILE", type=click.Path(), help="Run this task instead of the stack's.")
@click.option("--pool", "pools", multiple=True, metavar="NAME", help="Run only on this pool's nodes.")
@click.option("--skip-setup", is_flag=True, help="Skip `setup` and Ray's commands.")
@task_id_option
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
    loaded: Loaded | None = None,
    on_job: Callable[[Job], None] = lambda _: None,
) -> None:
    """With `alone`, it attaches to a job of the same task, and any other job on its nodes raises a `BusyError`.

    `loaded` is a config that the caller has read and checked already.
    """
    target = as_deployed(Target(stack, files, sets), cluster)
    loaded = loaded or load_task(target, from_file=bool(task_file))
    deployment = find_deployment(Path.cwd(), stack, cluster)
    record = with_current_key(deployment, loaded.plan.spec)
    if task_file:
        # It must fit the GPUs and disks that the pools have, which may not be those that new pools would get.
        loaded = replace(loaded, state=deployment.export).with_layers(loaded.layers, deployment.project.root)
    request = plan_run(target, loaded, record, deployment.project, task_file, pools)
    say_notes(request.notes, request.warnings)
    if skip_setup and not any(each.task.run for each in request.tasks.values()):
        warn("With --skip-setup and no task.run, no command of the task runs.")
    timeout, digest, own_id = Timeout(wait), task_digest(request.plan), task_id or new_task_id(record.name)

    def start() -> Job:
        on_job(job := start_job(fleet, work, own_id, digest, warn))
        return job

    try:
        with on_signal(signal.SIGTERM, signal.default_int_handler):
            record = wait_for_grants(record, request.tasks, timeout, say)
            with open_fleet(record) as fleet:
                try:
                    work = _prepare(fleet, deployment, request, timeout, own_id, skip_setup=skip_setup, alone=alone)
                    copy_files(fleet, work, say, warn)
                    if alone:
                        # Another command may have started one during the copy.
                        _require_idle(fleet, [each.node for each in work], stack)
                except BusyError as busy:
                    same = [job for job in busy.jobs if job.task_digest == digest and task_id in (None, job.task_id)]
                    if not same:
                        raise
                    if any(each.copies for each in request.tasks.values()):
                        say_notes(["The task is already running, with its files as they were when it started."])
                    on_job(same[-1])
                    attach(fleet, same[-1], stack, detach=detach)
                else:
                    start_and_follow(fleet, start, stack, detach=detach)
    except KeyboardInterrupt:
        say("Interrupted before the job started.")
        sys.exit(128 + signal.SIGINT)


def load_task(target: Target, *, from_file: bool = False) -> Loaded:
    """With `from_file`, another task takes the place of the stack's."""
    loaded = target.load(Path.cwd())
    if loaded.project and not from_file:
        say_notes(check_overrides(loaded.config, loaded.project.root, target.input_files(), target.set_layers()))
    return loaded


def _require_idle(fleet: Fleet, nodes: Sequence[NodeRecord], stack: str) -> None:
    """The error holds each job whole, with its other nodes."""
    if any(health.jobs for health in fleet.each(nodes, partial(probe, fleet))):
        jobs = [job for job in list_jobs(fleet, stack)[0] if job.state == RUNNING and job.results.keys() & nodes]
        if jobs:
            raise BusyError(jobs, stack)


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
