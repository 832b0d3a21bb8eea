"""`lodger launch`: sets up what is missing, shows what would change, brings the cluster up, and runs its task."""

import math
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
from pulumi.automation import OpType
from pydantic import TypeAdapter, ValidationError

from lodger.cli.down import remove_empty_groups, report_leftovers
from lodger.cli.jobs import task_id_option
from lodger.cli.options import (
    TERMINAL,
    agrees,
    allow_from_option,
    complete_stack,
    drop_uploads_option,
    input_options,
    say,
    wait_option,
    warn,
)
from lodger.cli.progress import Progress
from lodger.config.overrides import check_overrides
from lodger.config.project import Project, reads_stack_config
from lodger.config.stack_config import CLUSTER, FROM
from lodger.config.target import Loaded, Target
from lodger.errors import Finding, InputError, LodgerError, Severity, Topic, select
from lodger.jobs.request import has_task, read_request, request_for
from lodger.jobs.run import run_job
from lodger.launch import environment, new_stack
from lodger.launch.consent import (
    Consent,
    Update,
    anchor_of,
    cloud_settings,
    losses,
    removals,
    restarts,
    start_agreed,
    work_ended_by,
)
from lodger.launch.recovery import STAYS_ATTACHED, Recovery, check_recoverable
from lodger.launch.revision import revise
from lodger.launch.search import NoPlaceError, Place, Search, deployed_place, places, retry_on_shortage
from lodger.model import clouds
from lodger.model.live import RequestState, Survey
from lodger.model.plan import Plan
from lodger.model.stored import protect_problems
from lodger.planner.summary import estimate, summary
from lodger.settings.models import Limit
from lodger.settings.values import seconds_in
from lodger.stack import state
from lodger.stack.engine import Engine, Step
from lodger.stack.interrupted import settled_state
from lodger.stack.inventory import find_inventory
from lodger.stack.state import Deployment, Export, find_deployment
from lodger.system.programs import on_signal

_COUNTED = (OpType.CREATE, OpType.IMPORT, OpType.UPDATE, OpType.REPLACE, OpType.DELETE)


@dataclass(frozen=True)
class Options:
    yes: bool = False
    detach: bool = False
    no_run: bool = False
    recover: bool = False
    drop_uploads: bool = False
    task_id: str | None = None
    #: These two are in seconds.
    retry: int | None = None
    wait: int = 0

    def __post_init__(self) -> None:
        if self.recover and (self.detach or self.no_run):
            raise InputError.at("--recover", "stays attached to the task, so it cannot go with --detach or --no-run.")
        if self.task_id and self.no_run:
            raise InputError.at("--task-id", "is for the task's job, so it cannot go with --no-run.")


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
def launch(stack: str, files: Sequence[str], sets: Sequence[str], allow_from: Sequence[str], **flags: Any) -> None:
    """Sets up the stack file, the Pulumi CLI, a backend and the stack if they are missing. It then shows the cost,
    asks for confirmation, and runs `pulumi up` and `lodger run`. On an existing stack, --from and --set edit the
    stack file. If the task is already running, it attaches to that job.

    If there is no capacity or quota, it tries `fallbacks`, or the region's other zones if that is not set. It never
    moves a stack that has had a working node or a data disk.
    """
    options, progress = Options(**flags), Progress()
    ranges, notes = environment.parse_ranges(allow_from)
    _report(progress, notes)
    begun = _set_up(stack, Target(None, files, sets), ranges, options, progress)
    with _remind_of_bills(begun.engine.project, stack):
        place = begun.run()
    say(f"The cluster goes on billing ({estimate(place.plan).running}). To end that: lodger down {stack}")


class Launch:
    """Shows what a launch would do to a stack that is set up, and then does it."""

    def __init__(self, engine: Engine, consent: Consent, loaded: Loaded, options: Options) -> None:
        self.engine, self.consent, self.options = engine, consent, options
        export, root = consent.export, engine.project.root
        self.anchor = anchor_of(export, loaded.plan)
        self.places = [deployed_place(loaded, root, export)] if self.anchor else places(loaded, root)
        self.plan = self.places[0].plan
        found = _survey(export)
        self.stopped = [node.key for node in found.stopped if not node.tpu] if found else []
        #: A stack that may still move has nothing to lose, and so gets no preview.
        self.steps: Sequence[Step] = ()

    def confirm(self, progress: Progress) -> None:
        """Raises unless the user agrees. After it, each write checks that the stack is still the one that was shown."""
        engine, plan, export = self.engine, self.plan, self.consent.export
        if self.options.recover:
            check_recoverable(plan)
            progress.note(STAYS_ATTACHED)
        say(summary(plan))
        progress.notes(plan.notes, plan.warnings)
        if export.pending_creates:
            TERMINAL.report(find_inventory(engine.project.root, engine.stack, None).interruption_warnings)
        self.steps = engine.preview() if self.anchor else ()
        # The engine would refuse a replacement only once the node's jobs have been wound up.
        lost = {step.urn for step in removals(self.steps)}
        if problems := protect_problems((each for each in export.made if each.urn in lost), is_set=plan.spec.protect):
            raise InputError(problems)
        work = work_ended_by(self.steps, export, TERMINAL)
        if not self.anchor or self.steps or self.stopped:
            self._say_what_follows()
            work.show()
            if not (self.options.yes or agrees("Go on?")):
                raise LodgerError("Nothing was changed in the cloud. To go on without the question, pass --yes.")
        engine.guard = self.consent.acting
        self.consent.check()
        work.wind_up(drop_uploads=self.options.drop_uploads)

    def _say_what_follows(self) -> None:
        say()
        if len(self.places) > 1:
            say("These places are tried in turn, until one takes the cluster:")
            for place in self.places:
                say(f"  - {place.label}: {estimate(place.plan).running}")
            for pool in self.plan.queued_pools:
                where = "in the first of them that takes the rest"
                say(f"The {pool.title} waits {where}, and never moves for lack of room.")
            return
        export, counts = self.consent.export, Counter(step.op for step in self.steps)
        if changes := [f"{op.value} {counts[op]}" for op in _COUNTED if counts[op]]:
            say(f"Of the stack's resources, Pulumi will {', '.join(changes)}.")
        for loss in losses(self.steps, export):
            warn(loss)
        restarting = {step.urn for step in restarts(self.steps)}
        for entry in (each for each in export.made if each.urn in restarting):
            warn(f"The node {entry.key} restarts. Its boot disk is kept, and any temporary disk is erased.")
        if self.stopped:
            say(f"These stopped nodes are started: {', '.join(self.stopped)}.")
        say(f"The cluster then runs in {self.places[0].label}: {estimate(self.plan).running}.")

    def run(self) -> Place:
        options, stack = self.options, self.engine.stack
        place, runs = self._bring_up(), has_task(self.plan) and not options.no_run
        if place.plan.unstoppable_pools and not options.recover:
            self._report_queued_pools(runs=runs)
        has_nodes = place.plan.node_count > 0
        say(f"The cluster is up in {place.label}." if has_nodes else f"The cluster has no nodes in {place.label}.")
        if not runs:
            if has_nodes:
                say(f"To run its task: lodger run {stack}" if has_task(self.plan) else f"To log in: lodger ssh {stack}")
            return place
        # The task is read only now, since it may be edited while the search waits for capacity.
        deployment = find_deployment(self.engine.project.root, stack)
        request = read_request(Target(stack), deployment)
        wait, task_id = options.wait, options.task_id
        if options.recover:
            update = Update(self.engine, self.consent, TERMINAL)
            Recovery(update, place.plan, request, wait, options.retry or math.inf, task_id).run()
        else:
            run_job(request, deployment, TERMINAL, wait=wait, detach=options.detach, task_id=task_id, alone=True)
        return place

    def _bring_up(self) -> Place:
        engine, seconds = self.engine, self.options.retry or 0
        update = Update(engine, self.consent, TERMINAL, self.steps, self.options.drop_uploads, is_prepared=True)
        search = Search(engine, self.consent, update.run if self.anchor else engine.up, self.anchor, say)
        try:
            place, outputs = search.run(self.places, seconds)
        except NoPlaceError as error:
            if error.removed:
                remove_empty_groups(error.removed)
                report_leftovers(error.removed)
            raise
        if place is not self.places[0]:
            path = os.path.relpath(engine.project.stack_path(engine.stack))
            say(f"{path} now names {place.label}. Commit the change.")
        if not all(map(clouds.access(place.plan.cloud).is_proved_by_up, outputs.get("admin_commands", ()))):
            see = f"pulumi stack output admin_commands --stack {engine.stack}"
            warn(f"An administrator may have to act first. See: {see}")
        if self.stopped:
            start = partial(start_agreed, self.consent, self.stopped, engine.listener, say)
            retry_on_shortage(start, self.plan.cloud, seconds, say)
        return place

    def _report_queued_pools(self, *, runs: bool) -> None:
        """Pulumi sees nothing amiss in a pool that waits or has ended. A task may not need it, so the run decides."""
        if (found := _survey(self.consent.export)) is None:
            return
        waiting = [each.explanation for each in found.requests.values() if each.state is RequestState.QUEUED]
        ended = [each for each in found.explanations if each not in waiting]
        if ended and not runs:
            raise LodgerError("\n".join(ended))
        for each in waiting:
            TERMINAL.note(each)
        for each in ended:
            warn(each)


def _set_up(stack: str, target: Target, ranges: Sequence[str], options: Options, progress: Progress) -> Launch:
    """Sets up the stack file, an SSH key, Pulumi and the stack, and asks. Without a yes, its edits are undone."""
    loaded = _write_new_stack(stack, target, ranges, progress)
    project = Project.require(Path.cwd())
    load = partial(Target(stack).load, project.root)
    with _undoable_edits(project, stack, progress, is_new=loaded is not None) as edit:
        if loaded is None:
            edit(target, ranges)
            loaded = load(leave_open=["key"])
        if new_stack.lacks_key(loaded.plan):
            if key := _provide_key(loaded.plan, yes=options.yes):
                edit(Target(sets=[f"ssh.public_key={key}"]), ())
            loaded = load(leave_open=())
        settings = cloud_settings(project, stack)
        _check_task(loaded, project, progress, options)
        engine = _open_stack(project, stack, progress)
        export = settled_state(engine)
        # Those steps may take minutes, and the plan that is shown must be that of the settings that are agreed to.
        if (current := cloud_settings(project, stack)) != settings:
            loaded = load(leave_open=())
            _check_task(loaded, project, progress, options)
        begun = Launch(engine, Consent(export, current), loaded, options)
        begun.confirm(progress)
    return begun


def _report(progress: Progress, findings: Sequence[Finding]) -> None:
    """`progress` says each only once, although the program repeats it in every run."""
    warnings = (str(each) for each in findings if each.severity is not Severity.NOTE)
    progress.notes(map(str, select(findings, Severity.NOTE)), warnings)


def _write_new_stack(stack: str, target: Target, ranges: Sequence[str], progress: Progress) -> Loaded | None:
    """Does what `init` does, unless the stack file describes a cluster already."""
    folder = Path.cwd()
    project = Project.find(folder)
    if project and not reads_stack_config(project):
        raise InputError.at(
            str(project.root),
            f"has a program of your own, and launch needs one that reads {CLUSTER}. Run pulumi up, then lodger run.",
        )
    if project and {CLUSTER, FROM} & project.config_if_any(stack).values.keys():
        return None
    if not (target.files or target.sets):
        if project and project.stacks():
            project.read_stack(stack)  # If the file is missing, this raises with the nearest name.
        raise InputError.at(stack, "is a new stack, so say what it holds: pass --from FILE or --set KEY=VALUE.")
    new = new_stack.prepare(stack, target, ranges, folder, force=False)
    paths, notes = new_stack.write(new)
    say(f"Wrote {', '.join(map(os.path.relpath, paths))}.")
    if new.key_file:
        progress.note(f"the nodes take the key in {new.key_file}.")
    _report(progress, [*new.findings, *notes])
    return new.loaded


@contextmanager
def _undoable_edits(
    project: Project, stack: str, progress: Progress, *, is_new: bool
) -> Iterator[Callable[[Target, Sequence[str]], None]]:
    """An edit that nobody agreed to must not wait in the file for the next `pulumi up`."""
    path = project.stack_path(stack)
    name, versions = os.path.relpath(path), [path.read_bytes()]

    def edit(target: Target, ranges: Sequence[str]) -> None:
        _report(progress, revise(project, stack, target, ranges, Path.cwd()))
        versions.append(path.read_bytes())
        if versions[-1] != versions[-2]:
            say(f"Edited {name}.")

    try:
        yield edit
    except BaseException:
        if is_new or versions[-1] == versions[0]:
            raise
        if path.is_file() and path.read_bytes() == versions[-1]:
            path.write_bytes(versions[0])
            say(f"Put {name} back as it was.")
        else:
            say(f"{name} has changed since this command edited it, so that edit stays.")
        raise


def _provide_key(plan: Plan, *, yes: bool) -> str | None:
    find = partial(environment.find_public_key, plan.cloud, plan.spec.ssh.private_key)
    if find() is None:
        if not (yes or agrees("You have no SSH key that this cloud takes. Make one in ~/.ssh?")):
            raise InputError.at("ssh.public_key", "is required. Pass --set ssh.public_key='ssh-ed25519 AAAA...'")
        say(f"Made the key {environment.make_key(may_ask=sys.stdin.isatty() and not yes)}.")
    return found[1] if (found := find()) else None


def _check_task(loaded: Loaded, project: Project, progress: Progress, options: Options) -> None:
    """What would keep the task from running is found before anything is paid for."""
    loaded.plan.require_sound_task()
    runs = has_task(loaded.plan) and not options.no_run
    notes = check_overrides(loaded.config, project.root, task=runs)
    if not runs:
        # A run prints them itself.
        _report(progress, notes)
    elif closed := select(loaded.plan.findings, topic=Topic.NO_WAY_IN):
        _report(progress, closed)
        raise InputError.at(
            "task",
            "could not run, since there is no way in to the nodes. Pass --allow-from me, or do as the warning says. "
            "To bring the cluster up all the same, pass --no-run.",
        )
    else:
        request_for(loaded.plan, project, loaded.layers)


def _open_stack(project: Project, stack: str, progress: Progress) -> Engine:
    environment.provide_cli(agrees, say)
    environment.provide_python(project)
    if note := environment.provide_backend(project):
        progress.note(note)
    had_passphrase = state.is_given() or state.salt_of(project, stack)
    engine = Engine.select(project, stack, progress, create=True)
    if not had_passphrase and state.salt_of(project, stack):
        progress.note(
            "The stack holds no secret, so its passphrase is empty. Lodger's commands never ask for it. When plain "
            f"pulumi does, press Enter, or first run: export {state.VARIABLE}="
        )
    return engine


def _survey(export: Export) -> Survey | None:
    if deployment := Deployment.among(export.components(None), export):
        # The cloud's own client is optional, and the run says if a node does not answer.
        with suppress(LodgerError):
            return state.survey(deployment.record)
    return None


@contextmanager
def _remind_of_bills(project: Project, stack: str) -> Iterator[None]:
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
