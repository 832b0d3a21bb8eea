"""Takes all nodes through the stages of a run."""

from collections.abc import Callable, Sequence
from functools import partial

from lodger.errors import LodgerError
from lodger.remote.copies import Copy, rsync_command
from lodger.remote.fleet import Fleet
from lodger.remote.record import NodeRecord
from lodger.remote.steps import STAGES, NodeWork

Log = Callable[[NodeRecord, str], None]


def run_stages(fleet: Fleet, work: Sequence[NodeWork], log: Log, say: Callable[[str], None]) -> None:
    for stage in STAGES:
        busy = [each for each in work if each.steps.get(stage)]
        if not busy:
            continue
        say(f"==> {stage}: {len(busy)} {'node' if len(busy) == 1 else 'nodes'}")
        if failures := list(filter(None, fleet.each(busy, partial(_run_stage, fleet, stage, log)))):
            raise LodgerError("\n".join(["The task failed:", *(f"  - {failure}" for failure in failures)]))


def _run_stage(fleet: Fleet, stage: str, log: Log, work: NodeWork) -> str | None:
    """What failed, if anything did."""
    node = work.node
    for step in work.steps[stage]:
        if isinstance(step, Copy):
            title = f"copy to {step.target}"
            outcome = fleet.run_local(rsync_command(fleet.client, node, step, work.pool.task))
        else:
            title = step.title
            outcome = fleet.run_script(node, step.text, partial(log, node), inside=step.inside)
        if outcome.stopped:
            return None
        if outcome.status != 0:
            # The other ranks would wait for this one forever. An installation, though, is better left to finish.
            if stage == "run":
                fleet.stop()
            return f"{node.key}: {title}: {outcome}"
    return None
