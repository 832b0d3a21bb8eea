"""`lodger launch --recover`: runs the task, and again after each eviction."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lodger.cli.deployed import TERMINAL, with_current_key
from lodger.cli.launch_update import Update, start_agreed
from lodger.cli.options import say
from lodger.errors import InputError, LodgerError
from lodger.jobs.follow import Follower, JobError, require_success, show_logs
from lodger.jobs.records import Job, SilentNodesError, list_jobs
from lodger.jobs.request import RunRequest, has_task, request_for
from lodger.jobs.run import BusyError, run_job
from lodger.jobs.ssh import open_fleet
from lodger.jobs.waiting import wait_for_grants, wait_for_nodes
from lodger.launch.consent import ChangedError
from lodger.launch.evictions import evicted_nodes, has_ended_for_good, needed_nodes
from lodger.launch.search import until_there_is_room
from lodger.model import clouds
from lodger.model.live import FAILED, GONE, STOPPED, RequestState, Survey
from lodger.model.plan import Plan
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.jobs import RUNNING
from lodger.node.wind_up import AUTO_STOP, STOP
from lodger.stack import state
from lodger.stack.state import find_deployment
from lodger.system import programs
from lodger.system.programs import Timeout

_SECONDS_BETWEEN_LOGINS = 10
STAYS_ATTACHED = (
    "--recover works only while this command runs, so it needs a computer that stays awake, online and signed in. "
    "After an eviction the task starts from its beginning, so have it resume from a checkpoint."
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
    programs.require(clouds.deployed(plan.cloud).PROGRAM)


@dataclass
class Recovery:
    update: Update
    plan: Plan
    wait: int
    #: How long to wait for capacity after each eviction. None is for ever.
    retry_seconds: int | None
    #: Of all attempts. The first makes one, unless the user has given it.
    task_id: str | None = None
    _job: Job | None = field(default=None, init=False)
    #: Every attempt runs the same task, since it resumes from what the last one saved.
    request: RunRequest = field(init=False)

    def run_to_the_end(self) -> None:
        self.request = request_for(self.plan, self.update.engine.project)
        try:
            self._repeat()
        except BaseException as error:
            has_ended = isinstance(error, JobError) and not error.job.ended_by
            if self._job and not has_ended:
                say(f"To resume this work later: lodger launch {self._stack} --recover --task-id {self.task_id}")
            raise

    @property
    def _stack(self) -> str:
        return self.update.engine.stack

    @property
    def _pools(self) -> Collection[str]:
        """Those of the job, or those that it is about to run on."""
        if self._job:
            return {node.pool for node in self._job.results}
        return self.request.spec.task.pools or list(self.plan.spec.pools)

    def _repeat(self) -> None:
        action = self._run
        while True:
            try:
                return action()
            except (InputError, BusyError):
                raise
            except LodgerError as error:
                job, record = error.job if isinstance(error, JobError) else None, self._record()
                if job and has_ended_for_good(job, record):
                    raise
                is_out_of_reach = not job.is_known if job else isinstance(error, SilentNodesError)
                if evicted := evicted_nodes(record, self.plan, self._pools, job, say):
                    say(f"Evicted: {', '.join(node.key for node in evicted)}. Bringing the cluster back.")
                    until_there_is_room(self._make_and_start, self.plan.cloud, self.retry_seconds or math.inf, say)
                    action = partial(self._go_on, evicted)
                elif self._job and is_out_of_reach:
                    if job:
                        say(f"The nodes are running. Once they answer, job {job.id} is shown again from its start.")
                    time.sleep(0 if job else _SECONDS_BETWEEN_LOGINS)
                    action = self._follow
                else:
                    raise

    def _record(self) -> ClusterRecord:
        """Raises once the stack has been destroyed, which ends the recovery."""
        return with_current_key(find_deployment(Path.cwd(), self._stack))

    def _run(self) -> None:
        def remember(job: Job) -> None:
            self._job, self.task_id = job, job.task_id

        deployment = find_deployment(Path.cwd(), self._stack)
        run_job(self.request, deployment, TERMINAL, wait=self.wait, task_id=self.task_id, alone=True, on_job=remember)

    def _follow(self) -> None:
        job_id = self._job.id if self._job else None
        show_logs(find_deployment(Path.cwd(), self._stack), job_id, TERMINAL, follow=True)

    def _go_on(self, evicted: Sequence[NodeRecord]) -> None:
        slices = [pool.name for pool in self.plan.queued_pools if pool.settings.spot and pool.name in self._pools]
        record = wait_for_grants(self._record(), slices, Timeout(self.retry_seconds or math.inf), TERMINAL)
        nodes = needed_nodes(record, self._pools)
        with open_fleet(record) as fleet:
            wait_for_nodes(fleet, nodes, self._stack, list(self.plan.spec.pools), Timeout(self.wait), TERMINAL)
            jobs = list_jobs(fleet, self._stack)[0]
            job = next((each for each in jobs if self._job and each.id == self._job.id), None)
            has_lost_a_node = any(node.pool in self._pools for node in evicted)
            if job and job.state == RUNNING and has_lost_a_node:
                Follower(fleet, job, TERMINAL).cancel_and_wait()
            # It may have ended while this computer was out of reach.
            elif job and has_ended_for_good(job, record):
                if job.ended_by in (STOP, AUTO_STOP):
                    say("The nodes were stopped on purpose, and not evicted. Stopping them again.")
                    clouds.deployed(record.cloud).stop(record, [node for node in evicted if not node.tpu])
                return require_success(job, self._stack, TERMINAL)
        # If only the way in was evicted, the job has gone on.
        return self._follow() if job and not has_lost_a_node else self._run()

    def _make_and_start(self) -> None:
        self.update.consent.check(settings=False)
        record = self._record()
        found = state.survey(record)
        power = {node: found.power[node.name] for node in needed_nodes(record, self._pools)}
        may_stop = {pool.name for pool in self.plan.pools if pool.stops_on_eviction}
        if odd := [node.key for node in power if power[node] == STOPPED and node.pool not in may_stop]:
            raise ChangedError("Nodes were stopped", odd)
        broken = self._broken_slices(found)
        if {GONE, FAILED}.intersection(power.values()) or broken:
            self.update.run(replace=broken)
        if down := [node.key for node in power if power[node] in (STOPPED, FAILED)]:
            start_agreed(self.update.consent, down)

    def _broken_slices(self, found: Survey) -> list[str]:
        """The URNs of their groups. GCP keeps a preempted slice, and never brings it back."""
        spot = {pool.name for pool in self.plan.queued_pools if pool.settings.spot and pool.name in self._pools}
        failed = {pool for pool, request in found.requests.items() if request.state is not RequestState.QUEUED}
        groups = {pool.group for pool in found.record.queued_pools if pool.pool in spot & failed}
        return [entry.urn for entry in self.update.consent.export.made if entry.cloud_name in groups]
