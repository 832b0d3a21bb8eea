"""Takes all nodes through the stages of a run."""

from collections.abc import Callable, Sequence
from functools import partial

from lodger.errors import LodgerError
from lodger.remote.copies import Copy, rsync_command
from lodger.remote.fleet import Fleet
from lodger.remote.ray_token import RayToken
from lodger.remote.record import NodeRecord
from lodger.remote.session import Outcome
from lodger.remote.steps import STAGES, NodeWork, Script, Step

Log = Callable[[NodeRecord, str], None]


class Runner:
    def __init__(self, fleet: Fleet, log: Log, say: Callable[[str], None]) -> None:
        self._fleet, self._log, self._say = fleet, log, say
        self._ray_token = RayToken()

    def run(self, work: Sequence[NodeWork]) -> None:
        for stage in STAGES:
            busy = [each for each in work if each.steps.get(stage)]
            if not busy:
                continue
            self._say(f"==> {stage} ({len(busy)} of {len(work)} nodes)")
            if failures := list(filter(None, self._fleet.each(busy, partial(self._run_stage, stage)))):
                raise LodgerError("\n".join(["The task failed:", *(f"  - {failure}" for failure in failures)]))

    def _run_stage(self, stage: str, work: NodeWork) -> str | None:
        """What failed, if anything did."""
        for step in work.steps[stage]:
            title, outcome = self._run_step(work, step)
            if outcome.stopped:
                return None
            if outcome.status != 0:
                # The other ranks would wait for this one forever. An installation, though, is better left to finish.
                if stage == "run":
                    self._fleet.stop()
                return f"{work.node.key}: {title}: {outcome}"
        return None

    def _run_step(self, work: NodeWork, step: Step) -> tuple[str, Outcome]:
        node, fleet = work.node, self._fleet
        if isinstance(step, Copy):
            return f"copy to {step.target}", fleet.run_local(rsync_command(fleet.client, node, step))
        if isinstance(step, Script):
            return step.title, fleet.run_script(node, step.text, partial(self._log, node), inside=step.inside)

        def log_all_but_the_token(line: str) -> None:
            if not self._ray_token.takes(line):
                self._log(node, line)

        script = self._ray_token.script(is_head=step.is_head)
        return "Ray's token", fleet.run_script(node, script, log_all_but_the_token, inside=step.inside)
