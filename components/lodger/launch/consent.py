"""Tells what a stack has to lose, and holds a command to the settings, state and losses that its user was shown."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pulumi.automation import OpType

from lodger.config.overrides import is_of_task
from lodger.config.project import Project
from lodger.errors import InputError, LodgerError
from lodger.jobs import Console
from lodger.jobs.request import with_current_key
from lodger.jobs.wind_up import WorkInProgress
from lodger.model import clouds
from lodger.model.plan import Plan
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.model.stored import StoredResource
from lodger.node.wind_up import DELETION, SHUTDOWN
from lodger.planner import fallbacks
from lodger.settings.findings import Findings
from lodger.settings.keys import EXTRA_KEYS_PATH, KEY_PATH, public_keys
from lodger.settings.layers import dotted, leaves, merge_layers
from lodger.settings.models import CLOUD_NAMES
from lodger.settings.validate import readable
from lodger.stack.engine import Engine, Listener, Step, label
from lodger.stack.power import start_nodes
from lodger.stack.state import Deployment, Export, find_deployment
from lodger.system.text import counted

COMPUTE_TYPES = {type_ for cloud in CLOUD_NAMES for type_ in clouds.deployed(cloud).COMPUTE_TYPES}
DISK_TYPES = {clouds.deployed(cloud).DISK_TYPE for cloud in CLOUD_NAMES}
_REMOVING = (OpType.REPLACE, OpType.DELETE, OpType.DELETE_REPLACED)
_RESTARTING = {name for cloud in CLOUD_NAMES for name in clouds.deployed(cloud).RESTARTING_INPUTS}
_NAMED = 3


def reason_to_stay(export: Export, plan: Plan) -> str | None:
    """Returns why the stack must stay where it is, if it must."""
    held = {entry.type for entry in export.resources if not has_failed(entry)}
    reasons = {
        "it has been up here": any(each.record for each in export.components(None)),
        "it has a working node": held & COMPUTE_TYPES,
        "it has a data disk": any(entry.type in DISK_TYPES for entry in export.resources),
        "a killed Pulumi may have left resources here": export.pending_creates,
        "protect is set": plan.spec.protect or any(entry.is_protected for entry in export.resources),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def has_failed(entry: StoredResource) -> bool:
    return any(clouds.deployed(cloud).has_failed(entry) for cloud in CLOUD_NAMES)


def removals(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step.op in _REMOVING and step.type in COMPUTE_TYPES | DISK_TYPES]


def restarts(steps: Iterable[Step]) -> list[Step]:
    updates = (step for step in steps if step.op is OpType.UPDATE and step.type in COMPUTE_TYPES)
    return [step for step in updates if _RESTARTING.intersection(step.changed)]


def nodes_in(steps: Sequence[Step], export: Export, record: ClusterRecord) -> Callable[[NodeRecord], bool]:
    """Returns a test and not a list, since only the cloud knows the nodes of a queued pool."""
    of_current = {step.urn for step in steps if step.op is not OpType.DELETE_REPLACED}
    of_superseded = {step.urn for step in steps if step.op is OpType.DELETE_REPLACED}
    entries = [each for each in export.made if each.urn in (of_superseded if each.is_superseded else of_current)]
    ids, names = {each.id.lower() for each in entries}, {each.cloud_name for each in entries}
    pools = {pool.pool for pool in record.queued_pools if pool.group in names}
    return lambda node: node.id.lower() in ids or node.pool in pools


def losses(steps: Sequence[Step], export: Export) -> Iterator[str]:
    entries = {entry.urn: entry for entry in export.resources}
    # A replacement comes as three steps. What an earlier run failed to delete comes as the last alone.
    replaced = {step.urn: step for step in steps if step.op is OpType.REPLACE}
    deleted = {step.urn: step for step in steps if step.op in (OpType.DELETE, OpType.DELETE_REPLACED)}
    has_several = len({each.logical_name for each in export.all_components()}) > 1
    for urn, step in sorted((deleted | replaced).items()):
        entry = entries.get(urn) or StoredResource(urn)
        name = entry.logical_name if has_several else entry.key
        if step.type in COMPUTE_TYPES:
            yield _node_loss(name, step)
        elif step.type in DISK_TYPES and entry.is_retained:
            yield f"The data disk {entry.cloud_name} leaves the stack. It is kept, and bills until you delete it."
        elif step.type in DISK_TYPES:
            yield f"The data disk {entry.cloud_name} is deleted, with all that is on it."
    if any(step.type in COMPUTE_TYPES for step in replaced.values()):
        yield "A node is deleted before the cloud is asked for its replacement, for which there may be no capacity."


def _node_loss(name: str, step: Step) -> str:
    fate = "replaced" if step.op is OpType.REPLACE else "deleted"
    if step.type.endswith("GroupManager"):
        return f"All nodes of the pool {name.rpartition('-')[0]} are {fate}. Their disks and jobs are lost."
    return f"The node {name} is {fate}. Its boot disk and its jobs are lost."


class ChangedError(LodgerError):
    def __init__(self, what: str, names: Sequence[str] = ()) -> None:
        self.names = names
        more = f", and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        listed = f" ({', '.join(names[:_NAMED])}{more})" if names else ""
        super().__init__(
            f"{what} meanwhile{listed}. Nobody has agreed to what would follow, so this command ends here. "
            "Run it again to see what it would do now."
        )


def cloud_settings(project: Project, stack: str) -> dict[str, Any]:
    """Returns by key all of today's config that `pulumi up` or a move acts on. That leaves out the task."""
    config, root = project.config(stack), project.root
    # The provider's config names the subscription or the project.
    found: dict[str, Any] = {key: value for key, value in config.values.items() if not key.startswith("lodger:")}
    for placement in ({}, config.placement):
        layers, problems = config.with_placement(placement).layers(root)
        if problems:
            raise InputError(problems)
        settings = merge_layers(layers)
        given, ssh = leaves(settings), readable(settings).ssh
        for path, entries in ((KEY_PATH, ssh.public_key), (EXTRA_KEYS_PATH, ssh.extra_keys)):
            given[path] = public_keys(entries, path, root, None, Findings(layers))
        for key in (key for key in given if not is_of_task(key)):
            found.setdefault(dotted(key), []).append(given[key])
        found.setdefault(fallbacks.KEY, []).extend(
            (each.region, each.zone, each.settings) for layer in layers for each in layer.alternatives[1:]
        )
    return found


class Consent:
    """Follows the command's own changes to the state and to the settings, and raises `ChangedError` for any other."""

    def __init__(self, export: Export, settings: Mapping[str, Any] | None = None) -> None:
        """Both are read before the question. A command that does not apply the settings gives none."""
        self.export, self._settings = export, settings

    def check(self, *, settings: bool = True) -> None:
        if settings and self._settings is not None:
            try:
                now = cloud_settings(self.export.project, self.export.stack)
            except InputError as error:
                raise ChangedError("The stack's settings were edited", [error.problems[0].where]) from None
            if keys := _differing(self._settings, now):
                raise ChangedError("The stack's settings were edited", keys)
        if urns := _differing(_contents(self.export), _contents(self._read())):
            raise ChangedError("Another command has changed the stack", [label(urn) for urn in urns])

    @contextmanager
    def guard(self, *, settings: bool = True) -> Iterator[None]:
        """Wraps each write to the state. Without `settings`, the write is one that does not apply them."""
        self.check(settings=settings)
        try:
            yield
        except LodgerError:
            self.export = self._read()
            raise
        self.export = self._read()

    @contextmanager
    def follow_move(self) -> Iterator[None]:
        """Wraps the command's own edit of the stack file."""
        self.check()
        yield
        self._settings = cloud_settings(self.export.project, self.export.stack)

    def _read(self) -> Export:
        return Export.read(self.export.project.root, self.export.stack)


def _contents(export: Export) -> dict[str, list[object]]:
    """Leaves out the outputs, which a refresh or a restart changes."""
    found: dict[str, list[object]] = {}
    for each in (*export.made, *export.pending_creates):
        found.setdefault(each.urn, []).append((each.id, each.created, each.inputs, each.is_retained, each.is_protected))
    return found


def _differing(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]


def work_ended_by(steps: Sequence[Step], export: Export, console: Console) -> WorkInProgress:
    removing, restarting = removals(steps), restarts(steps)
    deployment = Deployment.among(export.components(None), export)
    if deployment is None or not (removing or restarting):
        return WorkInProgress(DELETION, console)
    record = with_current_key(deployment, console)
    ends = nodes_in([*removing, *restarting], export, record)
    return WorkInProgress.find([record], DELETION if removing else SHUTDOWN, console, ends)


def start_agreed(consent: Consent, keys: Collection[str], listener: Listener, say: Callable[[str], None]) -> None:
    # On GCP the new addresses go into the state.
    with consent.guard(settings=False):
        deployment = find_deployment(consent.export.project.root, consent.export.stack)
        if count := start_nodes(deployment, listener, say, keys):
            say(f"Started {counted(count, 'node')}.")


@dataclass
class Update:
    """Runs `pulumi up` on a stack that has something to lose, as often as it takes, and within what was agreed."""

    engine: Engine
    consent: Consent
    console: Console
    #: The user has agreed to these steps.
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
        work = work_ended_by(steps, export, self.console)
        if job_ids := [job_id for each in work.clusters for job_id in each.jobs]:
            raise ChangedError("A job has started on a node that this update ends", job_ids)
        work.wind_up(drop_uploads=self.drop_uploads)
