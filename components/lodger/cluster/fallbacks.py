"""Works out the overrides that `fallbacks` stands for, and finds the mistakes in them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lodger import clouds
from lodger.cluster.availability import best_zones
from lodger.cluster.completion import completed
from lodger.errors import InputError, Problem, near_miss
from lodger.plan.model import Plan
from lodger.spec import first_choice
from lodger.spec.base import acts_only_elsewhere
from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath, Layer, dotted, layer_of, leaves, merge, merge_layers, value_at
from lodger.spec.limits import too_many
from lodger.spec.models import FALLBACKS, LAUNCH_KEYS, SIZE_KEYS, Pool
from lodger.spec.validate import readable

Resolver = Callable[[Sequence[Layer]], Plan]

KEY = "fallbacks"
_FIXED = ("name", "unique_id", "protect", *LAUNCH_KEYS)
#: What exists in one region only. GCP's own checks know which of its keys are regional.
_REGIONAL = (("azure", "subnet"), ("azure", "route_table"), ("azure", "disk_encryption_set"), ("gcp", "subnet"))
#: A name that may stand for another resource in each region or zone, so a fallback may repeat it.
_LOCAL_NAMES = (("gcp", "subnet"), ("pools", "reservation"))


def checked(plan: Plan, layers: Sequence[Layer], resolve: Resolver) -> Plan:
    """`plan` with its fallbacks, and with a warning for each mistake in them."""
    findings = Findings(layers)
    listed = None
    try:
        first, first_layers = _first_choice(plan, layers, resolve, findings)
        listed = _listed(first_layers)
    except InputError as error:
        for problem in error.problems:
            findings.refuse_fallback(problem)
    notes = []
    for index, fallback in enumerate(listed or ()):
        layer = _part_of(_holder(first_layers), (KEY, index), fallback)
        try:
            other, overrides = tried(first, first_layers, layer, resolve)
        except InputError as error:
            for problem in error.problems:
                findings.refuse_fallback(_in_override(problem, (KEY, index), layer))
            continue
        findings.warnings += [f"{KEY}[{index}]: {each}" for each in other.warnings if each not in first.warnings]
        if len(overrides) == 1 and identity(other) == identity(first):
            notes.append(f"{KEY}[{index}] ({layer.source}): has no effect, because it is the same as the first choice.")
    return replace(
        plan,
        spec=plan.spec.model_copy(update={} if listed is None else {KEY: tuple(listed)}),
        notes=(*plan.notes, *notes),
        warnings=(*plan.warnings, *findings.warnings),
        fallback_problems=tuple(findings.fallback_problems),
    )


def ring(first: Plan, layers: Sequence[Layer], resolve: Resolver) -> list[dict[str, Any]]:
    """The overrides that follow the first choice, in order. Its fallbacks must have been checked."""
    if (listed := _listed(layers)) is not None:
        return [each for fallback in listed for each in tried(first, layers, Layer(KEY, fallback), resolve)[1]]
    if first.zone is None or _reserved(first):
        return []
    return [{"zone": zone} for zone in best_zones(first)]


def identity(plan: Plan) -> dict[tuple[str, ...], Any]:
    """Every setting by its path, in one spelling, so that two plans of the same place are equal."""
    settings = plan.spec.model_dump(exclude={*LAUNCH_KEYS})
    settings.update(region=plan.region, zone=plan.zone)
    for pool in plan.pools:
        machine = pool.machine
        size = {**dict.fromkeys(SIZE_KEYS), "machine": machine.name, "gpus": machine.gpu, "tpu": machine.tpu}
        settings["pools"][pool.name] |= size
    return leaves(settings)


def tried(first: Plan, layers: Sequence[Layer], layer: Layer, resolve: Resolver) -> tuple[Plan, list[dict[str, Any]]]:
    """The plan of a fallback's first place, and the overrides of all its places. Raises for a mistake in it."""
    base, findings = merge_layers(layers), Findings([*layers, layer])
    _check_keys(first, base, layer, findings)
    overrides = [] if findings.problems else completed(base, layer.data, findings)
    for override in overrides:
        _check_ties(first, base, override, layer, findings)
    if findings.problems:
        raise findings.as_error()
    plan = resolve([*layers, replace(layer, data=overrides[0])])
    if len(overrides) > 1:
        # It stands for the zones of a region, of which some may not sell its machines.
        zones = best_zones(plan)
        overrides = [each for each in overrides if each["zone"] in zones]
        if plan.zone not in zones:
            plan = resolve([*layers, replace(layer, data=overrides[0])])
    return plan, overrides


def _first_choice(
    plan: Plan, layers: Sequence[Layer], resolve: Resolver, findings: Findings
) -> tuple[Plan, Sequence[Layer]]:
    path = (first_choice.KEY,)
    holder = layer_of(layers, path)
    if holder is None or not (way_back := holder.data[first_choice.KEY]):
        return plan, layers
    if not isinstance(way_back, Mapping):
        raise InputError.at(findings.where(path), "must be a map of settings. Remove it to stay in this place.")
    if holder.unmoved is None:
        findings.warn(f"{findings.where(path)}: has no effect outside a stack file's lodger:cluster.")
        return plan, layers
    layer = _part_of(holder, path, way_back)
    try:
        if fixed := [key for key in _FIXED if key in way_back]:
            raise InputError.at(fixed[0], "cannot differ between places. Remove it.")
        first_layers = holder.unmoved()
        return resolve(first_layers), first_layers
    except InputError as error:
        problems = (_in_override(problem, path, layer) for problem in error.problems)
        raise InputError(problems) from None


def _listed(layers: Sequence[Layer]) -> list[dict[str, Any]] | None:
    if KEY not in merge_layers(layers):
        return None
    # Not the merged value: a fallback that is written without its list would have lost its nulls.
    written = _holder(layers).data[KEY]
    listed = list(written) if isinstance(written, list | tuple) else [written]
    where = Findings(layers).where
    if len(listed) > FALLBACKS.most:
        raise InputError.at(where((KEY,)), too_many(FALLBACKS, len(listed)))
    message = "must be a map of settings, like {zone: us-central1-b} or {region: eastus}."
    if bad := [index for index, each in enumerate(listed) if not isinstance(each, Mapping)]:
        raise InputError(Problem(where((KEY, index)), message) for index in bad)
    return listed


def _holder(layers: Sequence[Layer]) -> Layer:
    return next(layer for layer in reversed(layers) if KEY in layer.data)


def _part_of(holder: Layer, path: KeyPath, data: Mapping[str, Any]) -> Layer:
    places = {key[len(path) :]: place for key, place in holder.places.items() if key[: len(path)] == path}
    return Layer(holder.place(path), data, places)


def _in_override(problem: Problem, path: KeyPath, layer: Layer) -> Problem:
    """Points at the override's own key, or else at the override, which has put another key in the wrong."""
    key = problem.where.partition(" (")[0]
    for leaf in leaves(layer.data):
        for own in (leaf[:length] for length in range(1, len(leaf) + 1) if dotted(leaf[:length]) == key):
            return Problem(f"{dotted((*path, *own))} ({layer.place(own)})", problem.message)
    return Problem(f"{dotted(path)} ({layer.source})", f"leaves a mistake in {problem}")


def _check_keys(first: Plan, base: Mapping[str, Any], layer: Layer, findings: Findings) -> None:
    after = readable(merge(base, layer.data))
    for key in (key for key in _FIXED if key in layer.data):
        if key in LAUNCH_KEYS or getattr(after, key) != getattr(first.spec, key):
            findings.error((key,), "cannot differ between places. Remove it from the fallback.")
    pools, names = layer.data.get("pools"), list(first.spec.pools)
    for name in (name for name in (pools if isinstance(pools, Mapping) else ()) if name not in names):
        hint = near_miss(str(name), names)
        findings.error(("pools", name), f"is not a pool of the cluster.{hint} Pools: {', '.join(names)}.")


def _check_ties(
    first: Plan, base: Mapping[str, Any], override: Mapping[str, Any], layer: Layer, findings: Findings
) -> None:
    merged = merge(base, override)
    spec, location = readable(merged), Findings([])
    region, zone = clouds.rules(first.cloud).location(spec, location)
    if spec.cloud != first.cloud or location.problems:
        return
    for path, what in _ties(first, region, zone):
        is_kept = value_at(base, path) is not None and value_at(merged, path) == value_at(base, path)
        is_repeated = value_at(override, path) is not None and (path[0], path[-1]) in _LOCAL_NAMES
        if is_kept and not is_repeated:
            findings.error(
                ("region",) if "region" in layer.data else ("zone",),
                f"leaves {what}, where {dotted(path)} lies. "
                f"Give another {dotted(path)} in this fallback, or null to do without.",
            )


def _ties(first: Plan, region: str, zone: str | None) -> Iterator[tuple[KeyPath, str]]:
    """The settings that cannot come along to a place, each with where it would stay."""
    if region != first.region:
        yield from ((path, first.region) for path in _REGIONAL if path[0] == first.cloud)
    if zone != first.zone:
        yield from ((path, str(first.zone)) for path in _reserved(first))


def _reserved(plan: Plan) -> list[KeyPath]:
    if acts_only_elsewhere(Pool.model_fields["reservation"], plan.cloud):
        return []
    return [pool.path("reservation") for pool in plan.pools if pool.settings.reservation]
