"""`lodger launch --recover`: runs the task, and again after each eviction."""

import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from lodger import clouds
from lodger.cli.deployed import with_current_key
from lodger.cli.job_output import JobError, Terminal, require_success
from lodger.cli.logs import logs
from lodger.cli.options import say
from lodger.cli.run import run
from lodger.cli.start import start_nodes
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError
from lodger.launcher.evictions import evicted_nodes
from lodger.launcher.search import until_there_is_room
from lodger.node.jobs import RUNNING, SUCCEEDED
from lodger.plan.model import Plan
from lodger.plan.survey import FAILED, GONE, STOPPED, RequestState, Survey
from lodger.remote import cloud
from lodger.remote.engine import Engine
from lodger.remote.export import Export
from lodger.remote.fleet import open_fleet
from lodger.remote.following import Follower
from lodger.remote.jobs import SilentNodesError, list_jobs
from lodger.remote.run_request import has_task
from lodger.remote.state import Deployment, find_deployment
from lodger.remote.waiting import Timeout, wait_for_grants, wait_for_nodes
from lodger.spec.models import RUN_KEYS
from lodger.system import programs

_SECONDS_BETWEEN_LOGINS = 10
STAYS_ATTACHED = (
    "--recover works only while this command runs, so it needs a computer that stays awake, online and signed in. "
    "After an eviction the task starts from its beginning, so have it resume from a checkpoint. Nodes that were not "
    "evicted bill meanwhile. End this command before lodger stop, which it may take for an eviction."
)


def check_recoverable(plan: Plan) -> None:
    spot = [pool for pool in plan.pools if pool.settings.spot]
    if not (spot and has_task(plan)):
        raise InputError.at(
            "--recover", f"has nothing to do without {'a task' if spot else 'a spot pool'}. Leave it out."
        )
    if any(pool.stops_on_eviction for pool in spot) and (rules := plan.spec.auto_stop.rules.keys() - {"idle"}):
        raise InputError.at(
            "--recover",
            f"would take the stop of auto_stop.{min(rules)} for an eviction, and undo it. Leave one of them out.",
        )
    programs.require(clouds.live(plan.cloud).PROGRAM)


@dataclass
class Recovery:
    context: click.Context
    engine: Engine
    plan: Plan
    wait: int
    #: How long to wait for capacity after each eviction. None is for ever.
    retry_seconds: int | None

    def run_to_the_end(self) -> None:
        stack = self.engine.stack
        job_id, action = None, self._run
        while True:
            try:
                return action()
            except InputError:
                raise
            except LodgerError as error:
                job = error.job if isinstance(error, JobError) else None
                job_id = job.id if job else job_id
                is_out_of_reach = not job.is_known if job else isinstance(error, SilentNodesError)
                if evicted := evicted_nodes(self._deployment().record, self.plan, say):
                    say(f"Evicted: {', '.join(node.key for node in evicted)}. Bringing the cluster back.")
                    until_there_is_room(self._make_and_start, self.plan.cloud, self.retry_seconds or math.inf, say)
                    action = partial(self._run_again, job_id)
                elif job_id and is_out_of_reach:
                    if job:
                        say(f"The nodes are running. Once they answer, job {job_id} is shown again from its start.")
                    time.sleep(0 if job else _SECONDS_BETWEEN_LOGINS)
                    action = partial(self.context.invoke, logs, stack=stack, job_id=job_id, follow=True)
                else:
                    raise

    def _deployment(self) -> Deployment:
        """Raises once the stack has been destroyed, which ends the recovery."""
        return find_deployment(Path.cwd(), self.engine.stack)

    def _run(self) -> None:
        self.context.invoke(run, stack=self.engine.stack, wait=self.wait)

    def _run_again(self, job_id: str | None) -> None:
        stack, record = self.engine.stack, with_current_key(self._deployment())
        slices = [pool.name for pool in self.plan.queued_pools if pool.settings.spot]
        record = wait_for_grants(record, slices, Timeout(self.retry_seconds or math.inf), say)
        with open_fleet(record) as fleet:
            wait_for_nodes(fleet, record.nodes, stack, list(self.plan.spec.pools), Timeout(self.wait), say)
            job = next((each for each in list_jobs(fleet, stack)[0] if each.id == job_id), None)
            # It may have ended while this computer was out of reach.
            if job and job.state == SUCCEEDED:
                return require_success(job, stack)
            if job and job.state == RUNNING:
                Follower(fleet, job, Terminal(job)).cancel_and_wait()
        return self._run()

    def _make_and_start(self) -> None:
        stack = self.engine.stack
        record = self._deployment().record
        found = cloud.survey(record)
        power = {found.power[node.name] for node in record.nodes}
        broken = self._broken_slices(found)
        if power & {GONE, FAILED} or broken:
            if _of_the_cloud(Target(stack).load(Path.cwd()).plan) != _of_the_cloud(self.plan):
                raise LodgerError(
                    f"The cluster's settings were edited meanwhile, and nobody has agreed to what that changes. "
                    f"Run again: lodger launch {stack} --recover"
                )
            self.engine.up(replace=broken)
        if power & {STOPPED, FAILED}:
            start_nodes(stack)

    def _broken_slices(self, found: Survey) -> list[str]:
        """The URNs of their groups. GCP keeps a preempted slice, and never brings it back."""
        spot = {pool.name for pool in self.plan.queued_pools if pool.settings.spot}
        failed = {pool for pool, request in found.requests.items() if request.state is not RequestState.QUEUED}
        groups = {pool.group for pool in found.record.queued_pools if pool.pool in spot & failed}
        entries = Export.read(Path.cwd(), self.engine.stack).resources if groups else ()
        return [entry.urn for entry in entries if entry.cloud_name in groups]


def _of_the_cloud(plan: Plan) -> dict[str, Any]:
    """All but the task, which may be edited between runs."""
    return plan.spec.model_dump(exclude={**dict.fromkeys(RUN_KEYS, True), "pools": {"__all__": {"task"}}})
