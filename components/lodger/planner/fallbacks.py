"""Works out the places that `fallbacks` stands for, and finds the mistakes in them.

The alternatives that a SkyPilot or Ray file offers become fallbacks too. One that cannot be had gets a note.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lodger.errors import Finding, InputError, Severity, Topic, near_miss
from lodger.model import clouds
from lodger.model.catalog import GpuRequest, Machine
from lodger.model.clouds import Catalog
from lodger.model.machine_choice import NoMachineError, gpus_to_pin, machine_if_any
from lodger.model.plan import Choice, Plan
from lodger.planner.defaults import Defaults, best_zones
from lodger.settings.findings import Findings
from lodger.settings.layers import (
    Alternative,
    KeyPath,
    Layer,
    dotted,
    from_leaves,
    leaves,
    merge,
    merge_layers,
    nest,
    overlay,
    value_at,
)
from lodger.settings.models import FALLBACKS, LAUNCH_KEYS, MAX_FALLBACKS, SIZE_KEYS, ClusterSpec, Pool
from lodger.settings.validate import readable, too_many
from lodger.settings.values import acts_only_elsewhere

KEY = "fallbacks"
_FIXED = ("name", "unique_id", "protect", *LAUNCH_KEYS)
#: These exist in one region only. GCP's own checks know which of its keys are regional.
_REGIONAL = (("azure", "subnet"), ("azure", "route_table"), ("azure", "disk_encryption_set"), ("gcp", "subnet"))
#: These names may stand for another resource in each region or zone, so a fallback may repeat them.
_LOCAL_NAMES = (("gcp", "subnet"), ("pools", "reservation"))
Leaves = dict[tuple[str, ...], Any]


def with_fallbacks(first: Plan, layers: Sequence[Layer], resolve: Callable[[Sequence[Layer]], Plan]) -> Plan:
    """Adds to the first choice's plan the places that the layers list or offer, and the findings about them."""
    resolver = _Resolver(first, layers, resolve)
    listing: Layer | None = None
    notes: list[Finding] = []
    # As in the merge, the last layer that has fallbacks replaces those of the others.
    for index, layer in reversed(list(enumerate(layers))):
        if len(offered := offered_by(layer)) > 1:
            own, own_notes = _Translator(resolver, index).translate(offered, listing)
            listing, notes = listing or own, [*own_notes, *notes]
        elif KEY in layer.data:
            listing = listing or layer
    plan = resolver.check(listing)
    return replace(plan, findings=(*(replace(note, topic=Topic.FALLBACKS) for note in notes), *plan.findings))


@dataclass
class _Resolver:
    """Resolves fallbacks over a first choice, each once."""

    first: Plan
    layers: Sequence[Layer]
    resolve: Callable[[Sequence[Layer]], Plan]
    _resolved: dict[str, list[Choice]] = field(default_factory=dict)

    def choices(self, fallback: Layer) -> list[Choice]:
        """Returns the places that a fallback stands for, and raises for a mistake in it."""
        if not fallback.data:
            return [Choice({}, self.first)]
        if (key := repr(fallback.data)) not in self._resolved:
            self._resolved[key] = self._resolve(fallback)
        return self._resolved[key]

    def is_first_choice(self, choices: Sequence[Choice]) -> bool:
        return len(choices) == 1 and fingerprint(choices[0].plan) == fingerprint(self.first)

    def check(self, listing: Layer | None) -> Plan:
        """Returns the first choice's plan with the fallbacks that a layer lists, and with the mistakes in them."""
        plan = replace(self.first, choices=(Choice({}, self.first),))
        if listing is None or (written := listing.data[KEY]) is None:
            return plan
        # A fallback may be written without its list.
        listed = tuple(written) if isinstance(written, list | tuple) else (written,)
        if mistakes := _check_list(listing, listed):
            return replace(plan, findings=(*plan.findings, *mistakes))
        choices, findings = list(plan.choices), list(plan.findings)
        for index, fallback in enumerate(listed):
            path = (KEY, index)
            places = {key[2:]: place for key, place in listing.places.items() if key[:2] == path}
            layer = Layer(listing.place(path), fallback, places)
            try:
                found = self.choices(layer)
            except InputError as error:
                findings += (_in_fallback(problem, path, layer) for problem in error.problems)
                continue
            choices += found
            warnings = (each for each in found[0].plan.warnings if each not in self.first.warnings)
            findings += (Finding(dotted(path), each, Severity.WARNING, Topic.FALLBACKS, path) for each in warnings)
            if self.is_first_choice(found):
                reason = "has no effect, because it is the same as the first choice."
                findings.append(_finding(listing, path, reason, Severity.NOTE))
        spec = plan.spec.model_copy(update={KEY: listed})
        return replace(plan, spec=spec, findings=tuple(findings), choices=tuple(choices))

    def _resolve(self, fallback: Layer) -> list[Choice]:
        base, findings = merge_layers(self.layers), Findings([*self.layers, fallback])
        _check_keys(self.first, base, fallback, findings)
        overrides = [] if findings.errors else _expand(base, fallback.data, findings)
        for override in overrides:
            _check_ties(self.first, base, override, fallback, findings)
        if findings.errors:
            raise findings.as_error()
        leading = self._choice(fallback, overrides[0])
        if len(overrides) == 1:
            return [leading]
        # It stands for the zones of a region, of which some may not sell its machines.
        selling = [each for each in overrides if each["zone"] in best_zones(leading.plan)]
        return [leading if each is overrides[0] else self._choice(fallback, each) for each in selling]

    def _choice(self, fallback: Layer, override: Mapping[str, Any]) -> Choice:
        return Choice(override, self.resolve([*self.layers, replace(fallback, data=override)]))


def default_fallbacks(first: Plan) -> list[dict[str, Any]]:
    """Returns the overrides for a cluster that lists no fallbacks: its region's other zones."""
    if first.zone is None or _reserved(first):
        return []
    return [{"zone": zone} for zone in best_zones(first) if zone != first.zone]


def fingerprint(plan: Plan) -> dict[tuple[str, ...], Any]:
    """Returns every setting by its path, in one spelling, so that two plans of the same place compare equal."""
    settings = plan.spec.model_dump(exclude={*LAUNCH_KEYS})
    settings.update(region=plan.region, zone=plan.zone)
    for pool in plan.pools:
        machine = pool.machine
        size = {**dict.fromkeys(SIZE_KEYS), "machine": machine.name, "gpus": machine.gpu, "tpu": machine.tpu}
        settings["pools"][pool.name] |= size
    return leaves(settings)


def _finding(layer: Layer, path: KeyPath, message: str, severity: Severity = Severity.ERROR) -> Finding:
    return Finding(f"{dotted(path)} ({layer.place(path)})", message, severity, Topic.FALLBACKS, path)


def _check_list(listing: Layer, listed: Sequence[object]) -> list[Finding]:
    if len(listed) > FALLBACKS.most:
        return [_finding(listing, (KEY,), too_many(FALLBACKS, len(listed)))]
    message = "must be a map of settings, like {zone: us-central1-b} or {region: eastus}."
    return [_finding(listing, (KEY, n), message) for n, each in enumerate(listed) if not isinstance(each, Mapping)]


def _in_fallback(problem: Finding, path: KeyPath, fallback: Layer) -> Finding:
    """Points at the fallback's own key, or else at the whole fallback, which has put another key in the wrong."""
    own = problem.path
    if own and any(leaf[: len(own)] == own for leaf in leaves(fallback.data)):
        where = f"{dotted((*path, *own))} ({fallback.place(own)})"
        return Finding(where, problem.message, topic=Topic.FALLBACKS, path=(*path, *own))
    where = f"{dotted(path)} ({fallback.source})"
    return Finding(where, f"leaves a mistake in {problem}", topic=Topic.FALLBACKS, path=path)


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
    """Finds the settings that cannot come along to the override's place."""
    merged = merge(base, override)
    spec, location = readable(merged), Findings([])
    region, zone = clouds.catalog(first.cloud).location(spec, location)
    if spec.cloud != first.cloud or location.errors:
        return
    ties: list[tuple[KeyPath, str | None]] = []
    if region != first.region:
        ties += ((path, first.region) for path in _REGIONAL if path[0] == first.cloud)
    if zone != first.zone:
        ties += ((path, first.zone) for path in _reserved(first))
    for path, place in ties:
        is_kept = value_at(base, path) is not None and value_at(merged, path) == value_at(base, path)
        is_repeated = value_at(override, path) is not None and (path[0], path[-1]) in _LOCAL_NAMES
        if is_kept and not is_repeated:
            key = "region" if "region" in layer.data else "zone"
            fix = f"Give another {dotted(path)} in this fallback, or null to do without."
            findings.error((key,), f"leaves {place}, where {dotted(path)} lies. {fix}")


def _reserved(plan: Plan) -> list[KeyPath]:
    if acts_only_elsewhere(Pool.model_fields["reservation"], plan.cloud):
        return []
    return [pool.path("reservation") for pool in plan.pools if pool.settings.reservation]


def _expand(base: Mapping[str, Any], override: Mapping[str, Any], findings: Findings) -> list[dict[str, Any]]:
    """Returns a complete override for each place that a fallback stands for. A bad value stays, to be reported."""
    old, new = readable(base), readable(merge(base, override))
    if new.cloud is None:
        return [dict(override)]
    catalog = clouds.catalog(new.cloud)
    region, locations = _locations(old, new, catalog, override)
    # The override may stand for every zone of the region.
    anywhere = Defaults(new.model_copy(update={"zone": None}), new.cloud, region)
    sizes = {}
    for name in new.pools:
        given = value_at(override, ("pools", name)) or {}
        if not isinstance(given, Mapping):
            continue
        if name in old.pools and old.cloud == new.cloud and not given.keys() & SIZE_KEYS:
            continue
        had = machine_if_any(clouds.catalog(old.cloud), old.pools[name]) if old.cloud and name in old.pools else None
        pool = new.pools[name]
        if given.get("tpu") is not None:
            sizes[name] = _contradicting_sizes(catalog, pool, given, "tpu")
        elif given.get("machine") is None:
            sizes[name] = _refit(anywhere, pool, given, had)
        else:
            size = sizes[name] = _contradicting_sizes(catalog, pool, given, "machine")
            machine = machine_if_any(catalog, pool.model_copy(update={"gpus": ()} if "gpus" in size else size))
            key, chip = ("tpu", "TPU") if had and had.tpu else ("gpus", "GPU")
            keeps_chips = had and (had.accelerator or had.tpu) and key not in given
            if keeps_chips and machine and not (machine.accelerator or machine.tpu):
                fix = f"Give {key} beside it, or {key}: null for a CPU pool."
                findings.error(("pools", name, "machine"), f"{machine.name} has no {chip}, and the pool has. {fix}")
    sized = overlay(override, {"pools": sizes} if sizes else {})
    return [overlay(sized, location) for location in locations]


def _locations(
    old: ClusterSpec, new: ClusterSpec, catalog: Catalog, override: Mapping[str, Any]
) -> tuple[str, list[dict[str, Any]]]:
    implied = catalog.region_of(new.zone) if new.zone and override.get("zone") is not None else None
    if implied and override.get("region") is None:
        return implied, [{"region": implied} if new.region else {}]
    spec = new if new.region else old
    region = catalog.location(spec.model_copy(update={"zone": None}) if spec.region else spec, Findings([]))[0]
    if override.get("zone") is not None or not override.keys() & {"region", "zone"}:
        return region, [{}]
    # Where a zone's name holds its region, a node needs a zone. Elsewhere the cloud looks in the whole region.
    zones = [zone for zone in catalog.zones(region) if catalog.region_of(zone)]
    return region, [{"zone": zone} for zone in zones] or [{"zone": None}]


def _refit(defaults: Defaults, pool: Pool, given: Mapping[str, Any], had: Machine | None) -> dict[str, Any]:
    """Keeps the pinned machine while it fits, and otherwise chooses the cheapest that does."""
    size: dict[str, Any] = {"tpu": None} if pool.tpu and given.get("gpus") else {}
    pool = pool.model_copy(update=size)
    if pool.tpu:
        return {}
    machine = machine_if_any(defaults.catalog, pool) if pool.machine else None
    if machine is None or (machine.accelerator and "gpus" in given and not pool.gpus):
        if had and had.gpu and not pool.gpus and "gpus" not in given:
            size["gpus"] = str(had.gpu)
            pool = pool.model_copy(update={"gpus": (size["gpus"],)})
        try:
            machine = defaults.cheapest_machine(pool.model_copy(update={"machine": None}))
        except NoMachineError:
            return {**size, "machine": None}
        size["machine"] = machine.name
    return size | gpus_to_pin(pool, machine)


def _contradicting_sizes(catalog: Catalog, pool: Pool, given: Mapping[str, Any], decider: str) -> dict[str, None]:
    """Returns nulls for the pool's other size keys that its new machine or TPU does not meet."""
    alone = Pool().model_copy(update={decider: getattr(pool, decider)})
    kept = {key: value for key in SIZE_KEYS if key not in given and (value := getattr(pool, key))}
    return {key: None for key in kept if not machine_if_any(catalog, alone.model_copy(update={key: kept[key]}))}


class _RuledOutError(Exception):
    """Its message says why an alternative is no fallback, in words that follow "because"."""


class _RepeatedError(_RuledOutError):
    """The alternative's place is tried anyway."""


def offered_by(layer: Layer) -> list[Alternative]:
    return [part for each in layer.alternatives for part in _for_each_gpu(each)]


class _Translator:
    """Turns the alternatives of one file into overrides of the first choice."""

    def __init__(self, resolver: _Resolver, index: int) -> None:
        self.resolver, self.first, self.layer = resolver, resolver.first, resolver.layers[index]
        self.chosen = self.layer.alternatives[0]
        self.below = merge_layers(resolver.layers[:index])
        self.fixed = _fixed_settings(self.first, self.chosen, resolver.layers[index + 1 :])

    def translate(self, offered: Sequence[Alternative], later: Layer | None) -> tuple[Layer | None, list[Finding]]:
        """Returns a layer that lists the file's fallbacks, if it has any, and the notes. `later` replaces them."""
        taken = next((each for each in _for_each_gpu(self.chosen) if self._has_first_size(each)), offered[0])
        others = list(offered)
        others.remove(taken)
        listed: list[tuple[Alternative, dict[str, Any]]] = []
        # The first choice is one zone, and its alternative may stand for the region's others too.
        with suppress(_RuledOutError):
            listed.append((taken, self._override(taken, [], None)))
        reasons: dict[KeyPath, list[_RuledOutError]] = defaultdict(list)
        for each in others:
            try:
                listed.append((each, self._override(each, [override for _, override in listed], later)))
            except _RuledOutError as reason:
                reasons[each.origin].append(reason)

        notes = [note for each, _ in listed for note in each.notes]
        lines = {each.origin: each.place for each in offered}
        for origin, why in reasons.items():
            is_used = origin == self.chosen.origin or any(each.origin == origin for each, _ in listed)
            what = "not all of it is a fallback" if is_used else "not used"
            if lost := dict.fromkeys(str(each) for each in why if not (is_used and isinstance(each, _RepeatedError))):
                message = f"{what}, because {'; '.join(lost)}."
                notes.append(Finding(f"{dotted(origin)} ({lines[origin]})", message, Severity.NOTE, path=origin))
        notes = [note for note in notes if note not in self.layer.findings]
        if all(each is taken for each, _ in listed):
            return None, notes
        places: dict[KeyPath, str] = {(KEY, index): each.place for index, (each, _) in enumerate(listed)}
        return Layer(self.layer.source, {KEY: [override for _, override in listed]}, places), notes

    def _override(
        self, alternative: Alternative, listed: Sequence[Mapping[str, Any]], later: Layer | None
    ) -> dict[str, Any]:
        if len(listed) == MAX_FALLBACKS:
            raise _RuledOutError(f"a cluster has up to {MAX_FALLBACKS} fallbacks")
        override = from_leaves(self._location(alternative) | self._size(alternative) | self._rest(alternative))
        try:
            choices = self.resolver.choices(Layer(alternative.place, override))
        except InputError as error:
            problem = error.problems[0]
            # The whole message would repeat its advice for each GPU of a long list.
            if _is_size(problem.path) and (asked := value_at(override, problem.path)):
                raise _RuledOutError(f"no machine fits {problem.path[-1]} {asked}") from None
            # The message about a size is a whole sentence, and the others follow their key.
            subject = "" if not problem.path or _is_size(problem.path) else f"its {dotted(problem.path)} "
            raise _RuledOutError(subject + problem.message.rstrip(".")) from None
        if self.resolver.is_first_choice(choices):
            raise _RepeatedError("it comes to the same as the first choice")
        if override in listed:
            raise _RepeatedError("it repeats another alternative")
        if later and not _is_listed(override, later.data[KEY], self.first):
            raise _RuledOutError(f"{later.place((KEY,))} sets fallbacks")
        return override

    def _has_first_size(self, alternative: Alternative) -> bool:
        def size(each: Alternative) -> Leaves:
            sizes = {path: value for path, value in leaves(each.settings).items() if _is_size(path)}
            return sizes | {path: True for path in sizes if path[-1] == "gpus"}

        return size(alternative) == size(self.chosen) and _accepts(alternative, self.first)

    def _location(self, alternative: Alternative) -> Leaves:
        first = self.first
        # A region or zone that a later layer fixes is the first choice's, since that layer won the merge.
        has_region, has_zone = (self.fixed.get((key,)) is not None for key in ("region", "zone"))
        region = alternative.region or first.region
        if (has_region or has_zone) and region != first.region:
            raise _RuledOutError(f"the cluster is set to be in {first.region}")
        if has_zone and alternative.zone not in (None, first.zone):
            raise _RuledOutError(f"the cluster is set to be in zone {first.zone}")
        if has_zone or (region, alternative.zone) == (first.region, first.zone):
            return {}
        names_region = region != first.region or alternative.zone is None
        location: Leaves = {("region",): region if names_region else None, ("zone",): alternative.zone}
        return {path: value for path, value in location.items() if value}

    def _size(self, alternative: Alternative) -> Leaves:
        if self._has_first_size(alternative):
            return {}
        own, chosen = leaves(alternative.settings), leaves(self.chosen.settings)
        size = {path: own.get(path, value_at(self.below, path)) for path in {**own, **chosen} if _is_size(path)}
        for pool in (pool for pool in self.first.pools if any(path[1] == pool.name for path in size)):
            for key in ("machine", "gpus"):
                if self.fixed.get(pool.path(key)) is not None:
                    if own.get(pool.path(key)) or not _accepts(alternative, self.first):
                        raise _RuledOutError(f"pools.{pool.name}.{key} is set over it")
                    if key == "machine":
                        return {}
            # The machine that init wrote down must go, and a pool that asks for no GPU gets none.
            for key in ("machine", "gpus") if pool.machine.accelerator else ("machine",):
                size.setdefault(pool.path(key), value_at(self.below, pool.path(key)))
        return {path: value for path, value in size.items() if self.fixed.get(path) is None}

    def _rest(self, alternative: Alternative) -> Leaves:
        own, chosen = leaves(alternative.settings), leaves(self.chosen.settings)
        return {
            path: own.get(path, value_at(self.below, path))
            for path in {**own, **chosen}
            if own.get(path, {}) != chosen.get(path, {}) and not _is_size(path) and path not in self.fixed
        }


def _is_listed(override: Mapping[str, Any], written: object, first: Plan) -> bool:
    """When `--set` keeps the cluster in one zone, init copies an override into the stack file without its region."""
    listed = [each for each in written if isinstance(each, Mapping)] if isinstance(written, list) else []
    return any(override in (each, {"region": first.region, **each}) for each in listed)


def _for_each_gpu(alternative: Alternative) -> Iterator[Alternative]:
    """A list of accelerators is a list of alternatives too."""
    for path, gpus in leaves(alternative.settings).items():
        if path[-1] == "gpus" and isinstance(gpus, list):
            yield from (replace(alternative, settings=overlay(alternative.settings, nest(path, gpu))) for gpu in gpus)
            return
    yield alternative


def _fixed_settings(first: Plan, chosen: Alternative, above: Sequence[Layer]) -> Leaves:
    """Returns what later layers set, less what may only be `lodger init` writing down the chosen alternative."""
    pins: list[tuple[str, ...]] = []
    if chosen.region == first.region:
        pins.append(("region",))
    is_default = chosen.zone is None and clouds.catalog(first.cloud).region_of(first.zone or "")
    if is_default or chosen.zone == first.zone:
        pins.append(("zone",))
    for pool in first.pools:
        machine, gpus = (value_at(chosen.settings, pool.path(key)) for key in ("machine", "gpus"))
        is_unasked = pool.machine.accelerator and not pool.settings.gpus
        if machine.lower() == pool.machine.name.lower() if machine else not is_unasked:
            pins.append(pool.path("machine"))
        if gpus and pool.machine.gpu_is_attached and any(_accepts(each, first) for each in _for_each_gpu(chosen)):
            pins.append(pool.path("gpus"))
    found: Leaves = {}
    for layer in above:
        may_pin = not layer.from_command_line and not layer.is_input_file
        found |= {path: value for path, value in leaves(layer.data).items() if not (may_pin and path in pins)}
    return found


def _accepts(alternative: Alternative, first: Plan) -> bool:
    """Whether the GPUs that an alternative asks for are those of the first choice."""
    asked = ((value_at(alternative.settings, pool.path("gpus")), pool.machine.gpu) for pool in first.pools)
    try:
        return all(text is None or GpuRequest.parse(text).accepts(gpu) for text, gpu in asked)
    except ValueError:
        return False


def _is_size(path: KeyPath) -> bool:
    return path[0] == "pools" and path[-1] in SIZE_KEYS
