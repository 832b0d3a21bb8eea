import re
from pathlib import Path

import click

from lodger.cli.deployed import TERMINAL, stack_options
from lodger.cli.options import Command, input_options, wait_option
from lodger.cli.own_program import as_deployed
from lodger.config.target import Target
from lodger.errors import InputError
from lodger.jobs.request import read_request
from lodger.jobs.run import run_job
from lodger.stack.state import find_deployment


def _check_task_id(_context: click.Context, _parameter: click.Parameter, task_id: str | None) -> str | None:
    if task_id is not None and not re.fullmatch(r"\w[\w.-]*", task_id, re.ASCII):
        raise InputError.at("--task-id", "is not a task id. Copy one from the output of lodger jobs.")
    return task_id


def task_id_option(command: Command) -> Command:
    text = "Reuse an earlier job's SKYPILOT_TASK_ID, to resume its work."
    return click.option("--task-id", metavar="ID", callback=_check_task_id, help=text)(command)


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
    target, deployment = as_deployed(Target(stack, files, sets), cluster), find_deployment(Path.cwd(), stack, cluster)
    request = read_request(target, deployment, task_file, pools)
    run_job(request, deployment, TERMINAL, wait=wait, detach=detach, skip_setup=skip_setup, task_id=task_id)


def run_task(stack: str, *, wait: int, detach: bool, task_id: str | None, alone: bool) -> None:
    deployment = find_deployment(Path.cwd(), stack)
    request = read_request(Target(stack), deployment)
    run_job(request, deployment, TERMINAL, wait=wait, detach=detach, task_id=task_id, alone=alone)
