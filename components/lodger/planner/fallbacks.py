"""Works out the overrides that `fallbacks` stands for, and finds the mistakes in them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lodger.errors import Finding, InputError, Severity, Topic, near_miss
from lodger.model import clouds
from lodger.model.catalog import GpuRequest, Machine
from lodger.model.machine_choice import NoMachineError, machine_for
from lodger.model.plan import Plan
from lodger.planner.defaults import Defaults, best_zones
from lodger.settings import first_choice
from lodger.settings.findings import Findings
from lodger.settings.layers import KeyPath, Layer, dotted, layer_of, leaves, merge, merge_layers, overlay, value_at
from lodger.settings.models import FALLBACKS, LAUNCH_KEYS, SIZE_KEYS, Cloud, ClusterSpec, Pool
from lodger.settings.validate import readable, too_many
from lodger.settings.values import acts_only_elsewhere


def completed(base: Mapping[str, Any], override: Mapping[str, Any], findings: Findings) -> list[dict[str, Any]]:
    """One override for each place that `override` stands for. A bad value stays, for `resolve` to report."""
    old, new = readable(base), readable(merge(base, override))
    if new.cloud is None:
        return [dict(override)]
    region, locations = _locations(old, new, new.cloud, override)
    sizes = {}
    for name in new.pools:
        given = value_at(override, ("pools", name)) or {}
        if not isinstance(given, Mapping):
            continue
        if name in old.pools and old.cloud == new.cloud and not given.keys() & SIZE_KEYS:
            continue
        had = _machine(old.cloud, old.pools[name]) if old.cloud and name in old.pools else None
        pool = new.pools[name]
        if given.get("tpu") is not None:
            sizes[name] = _contradicted(new.cloud, pool, given, "tpu")
            continue
        if given.get("machine") is None:
            sizes[name] = _refitted(new, region, pool, given, had)
            continue
        sizes[name] = _contradicted(new.cloud, pool, given, "machine")
        machine = _machine(new.cloud, pool.model_copy(update={"gpus": ()} if "gpus" in sizes[name] else sizes[name]))
        key, chip = ("tpu", "TPU") if had and had.tpu else ("gpus", "GPU")
        keeps_chips = had and (had.accelerator or had.tpu) and key not in given
        if keeps_chips and machine and not (machine.accelerator or machine.tpu):
            findings.error(
                ("pools", name, "machine"),
                f"{machine.name} has no {chip}, and the pool has. Give {key} beside it, or {key}: null for a CPU pool.",
            )
    sized = overlay(override, {"pools": sizes} if sizes else {})
    return [overlay(sized, location) for location in locations]


def _locations(
    old: ClusterSpec, new: ClusterSpec, cloud: Cloud, override: Mapping[str, Any]
) -> tuple[str, list[dict[str, Any]]]:
    rules = clouds.rules(cloud)
    implied = rules.region_of(new.zone) if new.zone and override.get("zone") is not None else None
    if implied and override.get("region") is None:
        return implied, [{"region": implied} if new.region else {}]
    spec = new if new.region else old
    region = rules.location(spec.model_copy(update={"zone": None}) if spec.region else spec, Findings([]))[0]
    if override.get("zone") is not None or not override.keys() & {"region", "zone"}:
        return region, [{}]
    # Where a zone's name holds its region, a node needs a zone. Elsewhere the cloud looks in the whole region.
    zones = [zone for zone in rules.zones(region) if rules.region_of(zone)]
    return region, [{"zone": zone} for zone in zones] or [{"zone": None}]


def _machine(cloud: Cloud, pool: Pool) -> Machine | None:
    try:
        return machine_for(clouds.machines(cloud), pool)
    except NoMachineError:
        return None


def _refitted(
    spec: ClusterSpec, region: str, pool: Pool, given: Mapping[str, Any], had: Machine | None
) -> dict[str, Any]:
    """The pinned machine while it fits, and otherwise the cheapest that does."""
    assert spec.cloud
    size: dict[str, Any] = {"tpu": None} if pool.tpu and given.get("gpus") else {}
    pool = pool.model_copy(update=size)
    if pool.tpu:
        return {}
    machine = _machine(spec.cloud, pool) if pool.machine else None
    if machine is None or (machine.accelerator and "gpus" in given and not pool.gpus):
        if had and had.gpu and not pool.gpus and "gpus" not in given:
            size["gpus"] = str(had.gpu)
            pool = pool.model_copy(update={"gpus": (size["gpus"],)})
        # The override may stand for every zone of the region.
        anywhere = spec.model_copy(update={"zone": None})
        try:
            machine = Defaults(anywhere, spec.cloud, region).cheapest_machine(pool.model_copy(update={"machine": None}))
        except NoMachineError:
            return {**size, "machine": None}
        size["machine"] = machine.name
    # A machine's name does not tell which GPU was attached.
    if machine.gpu_is_attached and [str(GpuRequest.parse(each)) for each in pool.gpus] != [str(machine.gpu)]:
        size["gpus"] = str(machine.gpu)
    return size


def _contradicted(cloud: Cloud, pool: Pool, given: Mapping[str, Any], decider: str) -> dict[str, None]:
    """Nulls for the pool's other size keys that its new machine or TPU does not meet."""
    alone = Pool().model_copy(update={decider: getattr(pool, decider)})
    kept = [key for key in SIZE_KEYS if key not in given and getattr(pool, key)]
    return {key: None for key in kept if not _machine(cloud, alone.model_copy(update={key: getattr(pool, key)}))}


Resolver = Callable[[Sequence[Layer]], Plan]

KEY = "fallbacks"
_FIXED = ("name", "unique_id", "protect", *LAUNCH_KEYS)
#: What exists in one region only. GCP's own checks know which of its keys are regional.
_REGIONAL = (("azure", "subnet"), ("azure", "route_table"), ("azure", "disk_encryption_set"), ("gcp", "subnet"))
#: A name that may stand for another resource in each region or zone, so a fallback may repeat it.
_LOCAL_NAMES = (("gcp", "subnet"), ("pools", "reservation"))


def checked(plan: Plan, layers: Sequence[Layer], resolve: Resolver) -> Plan:
    """`plan` with its fallbacks, and with a warning for each mistake in them."""
    findings = Findings([replace(layer, findings=()) for layer in layers])
    listed = None
    try:
        first, first_layers = _first_choice(plan, layers, resolve, findings)
        listed = _listed(first_layers)
    except InputError as error:
        findings.all += [replace(problem, topic=Topic.FALLBACKS) for problem in error.problems]
    for index, fallback in enumerate(listed or ()):
        layer = _part_of(_holder(first_layers), (KEY, index), fallback)
        try:
            other, overrides = tried(first, first_layers, layer, resolve)
        except InputError as error:
            for problem in error.problems:
                findings.all.append(replace(_in_override(problem, (KEY, index), layer), topic=Topic.FALLBACKS))
            continue
        for warning in (each for each in other.warnings if each not in first.warnings):
            findings.warn((KEY, index), warning, Topic.FALLBACKS)
        if len(overrides) == 1 and identity(other) == identity(first):
            reason = "has no effect, because it is the same as the first choice."
            findings.all.append(Finding(f"{KEY}[{index}] ({layer.source})", reason, Severity.NOTE, Topic.FALLBACKS))
    return replace(
        plan,
        spec=plan.spec.model_copy(update={} if listed is None else {KEY: tuple(listed)}),
        findings=(*plan.findings, *findings.all),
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
    overrides = [] if findings.errors else completed(base, layer.data, findings)
    for override in overrides:
        _check_ties(first, base, override, layer, findings)
    if findings.errors:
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
        findings.warn_at_source(path, "has no effect outside a stack file's lodger:cluster.", Topic.FALLBACKS)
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
        raise InputError(Finding(where((KEY, index)), message) for index in bad)
    return listed


def _holder(layers: Sequence[Layer]) -> Layer:
    return next(layer for layer in reversed(layers) if KEY in layer.data)


def _part_of(holder: Layer, path: KeyPath, data: Mapping[str, Any]) -> Layer:
    places = {key[len(path) :]: place for key, place in holder.places.items() if key[: len(path)] == path}
    return Layer(holder.place(path), data, places)


def _in_override(problem: Finding, path: KeyPath, layer: Layer) -> Finding:
    """Points at the override's own key, or else at the override, which has put another key in the wrong."""
    key = problem.where.partition(" (")[0]
    for leaf in leaves(layer.data):
        for own in (leaf[:length] for length in range(1, len(leaf) + 1) if dotted(leaf[:length]) == key):
            return Finding(f"{dotted((*path, *own))} ({layer.place(own)})", problem.message)
    return Finding(f"{dotted(path)} ({layer.source})", f"leaves a mistake in {problem}")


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
    if spec.cloud != first.cloud or location.errors:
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
