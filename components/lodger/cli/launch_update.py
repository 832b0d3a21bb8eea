"""Runs `pulumi up` on a stack that has something to lose, as often as it takes, and within what was agreed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lodger.cli.deployed import TERMINAL, with_current_key
from lodger.cli.options import say
from lodger.cli.progress import Progress
from lodger.jobs.wind_up import WorkInProgress
from lodger.launch.consent import ChangedError, Consent
from lodger.launch.losses import has_failed, nodes_in, removals, restarts
from lodger.node.wind_up import DELETION, SHUTDOWN
from lodger.stack.engine import Engine, Step, label
from lodger.stack.power import start_nodes
from lodger.stack.state import Deployment, Export, find_deployment
from lodger.system.text import counted


def work_ended_by(steps: Sequence[Step], export: Export) -> WorkInProgress:
    removing, restarting = removals(steps), restarts(steps)
    deployment = Deployment.among(export.components(None), export)
    if deployment is None or not (removing or restarting):
        return WorkInProgress(DELETION, TERMINAL)
    record = with_current_key(deployment)
    ends = nodes_in([*removing, *restarting], export, record)
    return WorkInProgress.find([record], DELETION if removing else SHUTDOWN, TERMINAL, ends)


def start_agreed(consent: Consent, keys: Collection[str]) -> None:
    # On GCP the new addresses go into the state.
    with consent.acting(settings=False):
        deployment = find_deployment(consent.export.project.root, consent.export.stack)
        if count := start_nodes(deployment, Progress(), say, keys):
            say(f"Started {counted(count, 'node')}.")


@dataclass
class Update:
    engine: Engine
    consent: Consent
    #: The steps that the user has agreed to.
    agreed: Sequence[Step] = ()
    drop_uploads: bool = False
    #: Whether `agreed` has just been previewed, and the work that it ends wound up.
    is_prepared: bool = False

    def run(self, replace: Sequence[str] = ()) -> dict[str, Any]:
        if not self.is_prepared:
            self._prepare(replace)
        self.is_prepared = False
        return self.engine.up(replace)

    def _prepare(self, replace: Sequence[str]) -> None:
        """The same file and state may call for other steps by now, since `up` first reads the cloud."""
        self.consent.check()
        export, steps = self.consent.export, [step for step in self.engine.preview() if step.urn not in replace]
        may_go = {
            *(step.urn for step in removals(self.agreed)),
            *(each.urn for each in export.made if has_failed(each)),
        }
        may_restart = may_go | {step.urn for step in restarts(self.agreed)}
        unshown = [step for step in removals(steps) if step.urn not in may_go]
        unshown += [step for step in restarts(steps) if step.urn not in may_restart]
        if unshown:
            names = list(dict.fromkeys(label(step.urn) for step in unshown))
            raise ChangedError("Pulumi would delete or restart more than was shown, as the cloud has changed", names)
        work = work_ended_by(steps, export)
        if job_ids := [job_id for each in work.clusters for job_id in each.jobs]:
            raise ChangedError("A job has started on a node that this update ends", job_ids)
        work.wind_up(drop_uploads=self.drop_uploads)
