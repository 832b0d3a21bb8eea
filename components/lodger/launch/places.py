"""The places that `lodger launch` may try for a stack, and the move of its stack file to one of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from lodger.config.project import Project
from lodger.config.stack_config import StackConfig
from lodger.errors import InputError, Severity, Topic, select
from lodger.launch.stack_draft import StackDraft, save_stack_text
from lodger.model import clouds
from lodger.model.plan import Plan
from lodger.model.stored import NO_STATE, StoredState
from lodger.planner import fallbacks
from lodger.planner.resolve import FOR_UP, resolve, resolve_place
from lodger.settings import first_choice
from lodger.settings.layers import dotted, from_leaves, leaves, merge, merge_layers, overlay, value_at
from lodger.settings.models import LAUNCH_KEYS, SIZE_KEYS

#: The settings that a SkyPilot file may give for each region.
_BY_REGION = ("image", "proxy_command")
_LONGEST_VALUE = 40


@dataclass(frozen=True)
class Place:
    plan: Plan
    #: Like "us-east4-c" or "us-central1-a with a2-highgpu-1g".
    label: str
    is_first_choice: bool
    #: The patch that takes the first choice's `lodger:cluster` here.
    move: Mapping[str, Any] = field(default_factory=dict, repr=False)


def places(project: Project, stack: str, state: StoredState = NO_STATE) -> list[Place]:
    """The place in the stack file, and then the others, round the ring that starts at the first choice."""
    draft, root = StackDraft.read(project, stack), project.root
    layers, problems = draft.config.layers(root)
    current = resolve(layers, draft.stack_id, root, earlier=problems, state=state)
    if errors := select(current.findings, Severity.ERROR, Topic.FALLBACKS):
        raise InputError(errors)

    config = draft.config.at_first_choice()
    layers = config.layers(root)[0]
    first, base = resolve(layers, draft.stack_id, root, state=state), merge_layers(layers)
    ring: list[tuple[Plan, Mapping[str, Any]]] = [(first, {})]
    seen = [fallbacks.identity(first)]
    resolver = partial(resolve_place, stack=draft.stack_id, root=root, leave_open=FOR_UP, state=state)
    for override in fallbacks.ring(first, layers, resolver):
        move = _move(config, base, override, root)
        moved = config.with_cluster(first_choice.moved(config.cluster, move))
        plan = resolve_place(moved.layers(root)[0], draft.stack_id, root, state=state)
        if (identity := fallbacks.identity(plan)) not in seen:
            seen.append(identity)
            ring.append((plan, move))

    if (identity := fallbacks.identity(current)) in seen:
        index = seen.index(identity)
        ring = [(current, draft.move if index else {}), *ring[index + 1 :], *ring[:index]]
    else:
        ring.insert(0, (current, draft.move))
    labels = _labels(first, [plan for plan, _ in ring])
    return [Place(plan, label, not move, move) for (plan, move), label in zip(ring, labels, strict=True)]


def move_to(project: Project, stack: str, place: Place) -> None:
    draft = StackDraft.read(project, stack)
    if place.is_first_choice or place.move != draft.move:
        save_stack_text(project, stack, draft.at_first_choice().moved(place.move).recorded(draft.config).text)


def _move(config: StackConfig, base: Mapping[str, Any], override: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """The least change to `lodger:cluster` that gives `override` over `base`."""
    changes = {path: value for path, value in leaves(override).items() if value_at(base, path) != value}
    cluster = overlay(config.cluster, from_leaves(changes))
    # A file reads differently under other settings: a SkyPilot task may offer another of its alternatives.
    moved = config.with_cluster(first_choice.moved(config.cluster, first_choice.patch(config.cluster, cluster)))
    wanted, found = merge(base, override), merge_layers(moved.layers(root)[0])
    pins = {}
    for path in {**leaves(wanted), **leaves(found)}:
        want, have = value_at(wanted, path), value_at(found, path)
        follows_region = path[-1] in _BY_REGION and want and have and wanted.get("region") != base.get("region")
        is_other_clouds = wanted["cloud"] != base["cloud"] and path[0] != "pools"
        if (
            want != have
            and {} not in (want, have)
            and not (follows_region or is_other_clouds or path[0] in LAUNCH_KEYS)
        ):
            pins[path] = want
    return first_choice.patch(config.cluster, overlay(cluster, from_leaves(pins)))


def _labels(first: Plan, plans: Sequence[Plan]) -> Iterator[str]:
    differences = [list(_differences(first, plan)) for plan in plans]
    names_pools = len({pool for each in differences for pool, _ in each if pool}) > 1
    for plan, each in zip(plans, differences, strict=True):
        words = " and ".join(f"{what} for {pool}" if pool and names_pools else what for pool, what in each)
        place = clouds.summary(plan.cloud).place(plan)
        yield f"{place} with {words}" if words else place


def _differences(first: Plan, plan: Plan) -> Iterator[tuple[str | None, str]]:
    """In words, each with its pool, all that differs besides the place."""
    machines = {pool.name: pool.machine for pool in first.pools}
    for pool in plan.pools:
        if (machine := pool.machine) != machines.pop(pool.name):
            name = str(machine.tpu or machine.name)
            yield pool.name, f"{name} + {machine.gpu}" if machine.gpu_is_attached else name
    yield from ((None, f"no pool {name}") for name in machines)
    before, after = fallbacks.identity(first), fallbacks.identity(plan)
    ends = {**after, **before}
    for path in ends:
        pool_name, key = (path[1], dotted(path[2:])) if path[0] == "pools" else (None, dotted(path))
        is_named = key in ("cloud", "region", "zone", *SIZE_KEYS) or pool_name in machines
        # A group that only one of the two has is named as a whole.
        if is_named or any(path[:length] in ends for length in range(1, len(path))):
            continue
        if path not in after and any(each[: len(path)] == path for each in after):
            yield pool_name, key
        elif (path in before, before.get(path)) != (path in after, after.get(path)):
            yield pool_name, _in_words(key, after.get(path))


def _in_words(key: str, value: object) -> str:
    if key == "spot":
        return "spot nodes" if value else "on-demand nodes"
    if not value and type(value) is not int:
        return f"no {key}"
    if value is True:
        return key
    return (
        f"{key} {value}"
        if isinstance(value, str | int | float) and len(str(value)) <= _LONGEST_VALUE
        else f"other {key}"
    )
