"""What `lodger launch` says before it asks."""

from collections import Counter
from collections.abc import Sequence

from pulumi.automation import OpType

from lodger.cli.options import say, warn
from lodger.cluster.cost import estimate
from lodger.launcher.disruptions import restarts
from lodger.launcher.losses import losses
from lodger.remote.engine_events import Step
from lodger.remote.export import Export
from lodger.scaffold.places import Place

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
