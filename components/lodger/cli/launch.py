"""`lodger launch`."""

import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import click
from pulumi.automation import OpType
from pydantic import TypeAdapter, ValidationError

from lodger.cli.deployed import TERMINAL, warn_of_interrupted
from lodger.cli.down import remove_empty_groups, report_leftovers
from lodger.cli.jobs import task_id_option
from lodger.cli.launch_stack import open_stack, provide_key, revise_stack, undoing_edits, write_new_stack
from lodger.cli.launch_update import Update, start_agreed, work_ended_by
from lodger.cli.options import (
    agrees,
    allow_from_option,
    complete_stack,
    input_options,
    say,
    say_notes,
    wait_option,
    warn,
)
from lodger.cli.progress import Progress
from lodger.cli.recovery import STAYS_ATTACHED, Recovery, check_recoverable
from lodger.cli.wind_up import drop_uploads_option
from lodger.config.overrides import check_overrides
from lodger.config.project import Project
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError, Topic, select
from lodger.jobs.request import has_task, request_for
from lodger.jobs.run import run_job
from lodger.launch.consent import Consent, cloud_settings
from lodger.launch.losses import anchor_of, losses, removals, restarts
from lodger.launch.new_stack import ranges_in
from lodger.launch.places import Place, deployed_place, places
from lodger.launch.search import NoPlaceError, Search, until_there_is_room
from lodger.model import clouds
from lodger.model.live import RequestState, Survey
from lodger.model.stored import protect_problems
from lodger.planner.summary import estimate, summary
from lodger.settings.models import Limit
from lodger.settings.values import seconds_in
from lodger.stack import state
from lodger.stack.engine import Step
from lodger.stack.interrupted import settled_state
from lodger.stack.inventory import find_inventory
from lodger.stack.state import Deployment, Export
from lodger.system.programs import on_signal

_COUNTED = (OpType.CREATE, OpType.IMPORT, OpType.UPDATE, OpType.REPLACE, OpType.DELETE)


def say_what_follows(
    export: Export, ring: Sequence[Place], steps: Sequence[Step] | None, stopped: Sequence[str]
) -> bool:
    """`steps` are a preview's, or None for a stack that may still move. Returns whether anything would change."""
    if steps is not None and not steps and not stopped:
        return False
    say()
    if steps is None and len(ring) > 1:
        say("These places are tried in turn, until one takes the cluster:")
        for place in ring:
            say(f"  - {place.label}: {estimate(place.plan).running}")
        for pool in ring[0].plan.queued_pools:
            say(f"The {pool.title} waits in the first of them that takes the rest, and never moves for lack of room.")
        return True
    counts = Counter(step.op for step in steps or ())
    if changes := [f"{op.value} {counts[op]}" for op in _COUNTED if counts[op]]:
        say(f"Of the stack's resources, Pulumi will {', '.join(changes)}.")
    for loss in losses(steps or (), export):
        warn(loss)
    restarting = {step.urn for step in restarts(steps or ())}
    for entry in (each for each in export.made if each.urn in restarting):
        warn(f"The node {entry.key} restarts. Its boot disk is kept, and any temporary disk is erased.")
    if stopped:
        say(f"These stopped nodes are started: {', '.join(stopped)}.")
    say(f"The cluster then runs in {ring[0].label}: {estimate(ring[0].plan).running}.")
    return True


def _seconds(_context: click.Context, _parameter: click.Parameter, written: str | None) -> int | None:
    try:
        return None if written is None else seconds_in(TypeAdapter(Limit).validate_python(written))
    except ValidationError as invalid:
        raise InputError.at("--retry", str(invalid.errors()[0]["ctx"]["error"])) from None


@click.command()
@click.argument("stack", shell_complete=complete_stack)
@input_options
@allow_from_option
@click.option(
    "--yes", "-y", is_flag=True,
    help="Do not ask before spending money, or before an edit that deletes nodes. If the cluster needs an SSH key "
    "and you have none, create one in ~/.ssh without a passphrase.",
)  # fmt: skip
@click.option("--detach", "-d", is_flag=True, help="Return once the job has started.")
@click.option("--no-run", is_flag=True, help="Create or start the cluster, but do not run its task.")
@click.option(
    "--retry", metavar="DURATION", callback=_seconds, help="Keep trying to get capacity for this long, like 30m or 8h."
)
@click.option(
    "--recover", is_flag=True,
    help="Stay attached, restore evicted spot nodes and run the task again. This computer must stay on.",
)  # fmt: skip
@task_id_option
@drop_uploads_option
@wait_option
def launch(
    stack: str,
    files: tuple[str, ...],
    sets: tuple[str, ...],
    allow_from: tuple[str, ...],
    yes: bool,
    detach: bool,
    no_run: bool,
    retry: int | None,
    recover: bool,
    task_id: str | None,
    drop_uploads: bool,
    wait: int,
) -> None:
    """Sets up the stack file, the Pulumi CLI, a backend and the stack if they are missing. It then shows the cost,
    asks for confirmation, and runs `pulumi up` and `lodger run`. On an existing stack, --from and --set edit the
    stack file. If the task is already running, it attaches to that job.

    If there is no capacity or quota, it tries `fallbacks`, or the region's other zones if that is not set. It never
    moves a stack that has had a working node or a data disk.
    """
    if recover and (detach or no_run):
        raise InputError.at("--recover", "stays attached to the task, so it cannot go with --detach or --no-run.")
    if task_id and no_run:
        raise InputError.at("--task-id", "is for the task's job, so it cannot go with --no-run.")
    progress, target = Progress(), Target(None, files, sets)
    ranges, notes = ranges_in(allow_from)
    progress.notes(notes)
    is_new = write_new_stack(stack, target, ranges, progress)
    project = Project.require(Path.cwd())
    with undoing_edits(project, stack) as has_edited:
        if not is_new:
            revise_stack(project, stack, target, ranges, progress)
            has_edited()
        provide_key(project, stack, progress, yes=yes)
        if not is_new:
            has_edited()
        loaded = Target(stack).load(project.root, leave_open=())
        plan = loaded.plan
        runs = has_task(plan) and not no_run
        _check_task(project, stack, runs=runs)
        engine = open_stack(project, stack, progress)
        export = settled_state(engine)
        consent = Consent(export, cloud_settings(export))
        anchor, stopped = anchor_of(export, plan), _stopped_nodes(export)
        ring = [deployed_place(loaded, project.root, export)] if anchor else places(loaded, project.root)
        plan = ring[0].plan
        say(summary(plan))
        if recover:
            check_recoverable(plan)
            progress.note(STAYS_ATTACHED)
        progress.notes(plan.notes, plan.warnings)
        if export.pending_creates:
            warn_of_interrupted(find_inventory(project.root, stack, None), stack)
        steps = engine.preview() if anchor else None
        # The engine would refuse a replacement only once the node's jobs have been wound up.
        lost = {step.urn for step in removals(steps or ())}
        if problems := protect_problems((each for each in export.made if each.urn in lost), is_set=plan.spec.protect):
            raise InputError(problems)
        work = work_ended_by(steps or (), export)
        if say_what_follows(export, ring, steps, stopped):
            work.show()
            if not (yes or agrees("Go on?")):
                raise LodgerError("Nothing was changed in the cloud. To go on without the question, pass --yes.")
        engine.guard = consent.acting
        consent.check()
        work.wind_up(drop_uploads=drop_uploads)

    with _saying_what_bills(project, stack):
        up = engine.up if steps is None else Update(engine, consent, steps, drop_uploads, is_prepared=True).run
        place = _bring_up(Search(engine, consent, up, anchor, say), ring, retry or 0)
        if stopped:
            until_there_is_room(partial(start_agreed, consent, stopped), plan.cloud, retry or 0, say)
        if place.plan.unstoppable_pools and not recover:
            _report_pools(consent.export, runs=runs)
        has_nodes = place.plan.node_count > 0
        say(f"The cluster is up in {place.label}." if has_nodes else f"The cluster has no nodes in {place.label}.")
        if recover:
            Recovery(Update(engine, consent), place.plan, wait, retry, task_id).run_to_the_end()
        elif runs:
            request, deployment = request_for(place.plan, project), state.find_deployment(project.root, stack)
            run_job(request, deployment, TERMINAL, wait=wait, detach=detach, task_id=task_id, alone=True)
        elif has_nodes:
            say(f"To run its task: lodger run {stack}" if has_task(plan) else f"To log in: lodger ssh {stack}")
    say(f"The cluster goes on billing ({estimate(place.plan).running}). To end that: lodger down {stack}")


def _check_task(project: Project, stack: str, *, runs: bool) -> None:
    """What would keep the task from running is found before anything is paid for."""
    loaded = Target(stack).load(project.root)
    loaded.plan.require_sound_task()
    notes = check_overrides(loaded.config, project.root, task=runs)
    say_notes(notes)
    if runs and (closed := select(loaded.plan.findings, topic=Topic.NO_WAY_IN)):
        say_notes([], map(str, closed))
        raise InputError.at(
            "task",
            "could not run, since there is no way in to the nodes. Pass --allow-from me, or do as the warning says. "
            "To bring the cluster up all the same, pass --no-run.",
        )
    if runs:
        request_for(loaded.plan, project, loaded.layers)


def _survey(export: Export) -> Survey | None:
    deployment = Deployment.among(export.components(None), export)
    try:
        return state.survey(deployment.record) if deployment else None
    except LodgerError:
        # The cloud's own client is optional, and `run` says if a node does not answer.
        return None


def _stopped_nodes(export: Export) -> list[str]:
    """Those that can start."""
    found = _survey(export)
    return [node.key for node in found.stopped if not node.tpu] if found else []


def _report_pools(export: Export, *, runs: bool) -> None:
    """Pulumi sees nothing amiss in a pool that waits or has ended. A task may not need that pool, so `run` decides."""
    if (found := _survey(export)) is None:
        return
    waiting = [each.explanation for each in found.requests.values() if each.state is RequestState.QUEUED]
    ended = [each for each in found.explanations if each not in waiting]
    if ended and not runs:
        raise LodgerError("\n".join(ended))
    say_notes(waiting, ended)


def _bring_up(search: Search, ring: Sequence[Place], retry_seconds: int) -> Place:
    stack, project = search.engine.stack, search.engine.project
    try:
        place, outputs = search.until_placed(ring, retry_seconds)
    except NoPlaceError as error:
        if error.removed:
            remove_empty_groups(error.removed)
            report_leftovers(error.removed)
        elsewhere = (
            f"To start anew in another place, run lodger down {stack}, and set that place in the stack file."
            if error.is_anchored
            else "To name other places or machines, set fallbacks."
        )
        advice = "" if retry_seconds else " To keep trying, pass --retry 2h."
        raise LodgerError(f"{error}\n{elsewhere}{advice}") from None
    if place.label != ring[0].label:
        say(f"{os.path.relpath(project.stack_path(stack))} now names {place.label}. Commit the change.")
    if not all(map(clouds.rights(place.plan.cloud).is_proved_by_up, outputs.get("admin_commands", ()))):
        warn(f"An administrator may have to act first. See: pulumi stack output admin_commands --stack {stack}")
    return place


@contextmanager
def _saying_what_bills(project: Project, stack: str) -> Iterator[None]:
    def reminder() -> list[str]:
        with suppress(LodgerError):
            export = Export.read(project.root, stack)
            if not (export.pending_creates or export.made):
                return []
        return [f"What is up stays, and bills. To go on: lodger launch {stack}. To remove it: lodger down {stack}"]

    try:
        with on_signal(signal.SIGTERM, signal.default_int_handler):
            yield
    except LodgerError as error:
        error.args = ("\n".join([str(error), *reminder()]),)
        raise
    except BaseException as ending:
        # pydantic turns a Ctrl-C that strikes inside it into an error of its own.
        if isinstance(ending, Exception) and not isinstance(ending.__cause__, KeyboardInterrupt):
            say("\n".join(reminder()))
            raise
        say("\n".join(["Interrupted.", *reminder()]))
        sys.exit(ending.code if isinstance(ending, SystemExit) else 128 + signal.SIGINT)
