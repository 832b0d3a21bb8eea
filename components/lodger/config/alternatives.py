"""Makes `fallbacks` of the alternatives that a SkyPilot or Ray file offers. One that cannot be had gets a note."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lodger.config.draft import Alternative, Draft, FileLayer
from lodger.config.location import Location
from lodger.errors import Finding, InputError, Severity
from lodger.model import clouds
from lodger.model.catalog import GpuRequest
from lodger.model.names import StackId
from lodger.model.plan import Plan
from lodger.planner import fallbacks
from lodger.planner.resolve import FOR_UP, resolve_place
from lodger.settings.layers import KeyPath, Layer, from_leaves, leaves, merge_layers, nest, overlay, value_at
from lodger.settings.models import MAX_FALLBACKS, SIZE_KEYS

Leaves = dict[tuple[str, ...], Any]

# No fallback depends on the stack's name or on its SSH keys.
_resolve = partial(resolve_place, stack=StackId("lodger", "dev"), root=Path(), leave_open=FOR_UP)
_NO_KEYS = Layer("", {"ssh": {"public_key": None, "extra_keys": None}})


class _RuledOutError(Exception):
    """Says why, in words that follow "because"."""


class _RepeatedError(_RuledOutError):
    """The alternative is tried anyway."""


def with_fallbacks(draft: Draft, own: FileLayer, below: Sequence[Layer], above: Sequence[Layer]) -> FileLayer:
    """`own` is the layer of `draft`, which lies between the others."""
    offered = [part for each in draft.alternatives for part in _for_each_gpu(each)]
    if len(offered) < 2:
        return own
    layers = [*below, own, *above, _NO_KEYS]
    try:
        first = _resolve(layers)
    except InputError:
        return own  # The cluster's own mistakes are reported next.
    chosen = draft.alternatives[0]
    offer = _Offer(first, layers, chosen, merge_layers(below), _insisted_on(first, chosen, above))
    taken = next((each for each in _for_each_gpu(chosen) if offer.has_first_size(each)), offered[0])
    offered.remove(taken)

    listed: list[tuple[Alternative, dict[str, Any]]] = []
    # The first choice is one zone, and its alternative may stand for the region's others too.
    with suppress(_RuledOutError):
        listed.append((taken, offer.override(taken)))
    reasons: dict[KeyPath, list[_RuledOutError]] = defaultdict(list)
    for each in offered:
        try:
            listed.append((each, _next_override(offer, each, [override for _, override in listed], above)))
        except _RuledOutError as reason:
            reasons[each.origin].append(reason)

    notes = [*own.findings, *(note for each, _ in listed for note in each.notes)]
    for origin, why in reasons.items():
        is_used = origin == chosen.origin or any(each.origin == origin for each, _ in listed)
        what = "not all of it is a fallback" if is_used else "not used"
        if lost := dict.fromkeys(str(each) for each in why if not (is_used and isinstance(each, _RepeatedError))):
            notes.append(
                Finding(draft.where(origin), f"{what}, because {'; '.join(lost)}.", Severity.NOTE, path=origin)
            )
    own = replace(own, findings=list(dict.fromkeys(notes)))
    if all(each is taken for each, _ in listed):
        return own
    places = dict(own.places)
    places |= {(fallbacks.KEY, index): draft.document.place(each.origin) for index, (each, _) in enumerate(listed)}
    data = {**own.data, fallbacks.KEY: [override for _, override in listed]}
    return replace(own, data=data, places=places)


def _next_override(
    offer: "_Offer", alternative: Alternative, listed: Sequence[Mapping[str, Any]], above: Sequence[Layer]
) -> dict[str, Any]:
    if len(listed) == MAX_FALLBACKS:
        raise _RuledOutError(f"a cluster has up to {MAX_FALLBACKS} fallbacks")
    if (override := offer.override(alternative)) in listed:
        raise _RepeatedError("it repeats another alternative")
    holder = next((layer for layer in reversed(above) if fallbacks.KEY in layer.data), None)
    if holder and not any(_covers(override, each, offer.first) for each in _written(holder)):
        raise _RuledOutError(f"{holder.place((fallbacks.KEY,))} sets fallbacks")
    return override


def _written(holder: Layer) -> list[Mapping[str, Any]]:
    listed = holder.data[fallbacks.KEY]
    return [each for each in listed if isinstance(each, Mapping)] if isinstance(listed, list) else []


def _covers(override: Mapping[str, Any], written: Mapping[str, Any], first: Plan) -> bool:
    """Whether `written` is `override`, as init copies it into the stack file when `--set` keeps it in one zone."""
    return override in (written, {"region": first.region, **written})


def _for_each_gpu(alternative: Alternative) -> Iterator[Alternative]:
    """A list of accelerators is a list of alternatives too."""
    lists = {path: value for path, value in leaves(alternative.settings).items() if path[-1] == "gpus"}
    for path, gpus in lists.items():
        if isinstance(gpus, list):
            yield from (replace(alternative, settings=overlay(alternative.settings, nest(path, gpu))) for gpu in gpus)
            return
    yield alternative


def _insisted_on(first: Plan, chosen: Alternative, above: Sequence[Layer]) -> Leaves:
    """What later layers set, less what may only be `lodger init` writing down the chosen alternative."""
    pins: list[tuple[str, ...]] = []
    if chosen.region == first.region:
        pins.append(("region",))
    is_default = chosen.zone is None and clouds.rules(first.cloud).region_of(first.zone or "")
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
        may_pin = not layer.from_command_line and not isinstance(layer, FileLayer)
        found |= {path: value for path, value in leaves(layer.data).items() if not (may_pin and path in pins)}
    return found


def _accepts(alternative: Alternative, first: Plan) -> bool:
    """Whether the GPUs that an alternative asks for are those of the first choice."""
    asked = ((value_at(alternative.settings, pool.path("gpus")), pool.machine.gpu) for pool in first.pools)
    try:
        return all(text is None or GpuRequest.parse(text).accepts(gpu) for text, gpu in asked)
    except ValueError:
        return False


def _is_size(path: tuple[str, ...]) -> bool:
    return path[0] == "pools" and path[-1] in SIZE_KEYS


@dataclass(frozen=True)
class _Offer:
    first: Plan
    layers: Sequence[Layer]
    chosen: Alternative
    #: The merged settings of the layers before the file.
    below: Mapping[str, Any]
    insisted_on: Leaves

    def has_first_size(self, alternative: Alternative) -> bool:
        def size(each: Alternative) -> Leaves:
            return {
                path: path[-1] == "gpus" or value for path, value in leaves(each.settings).items() if _is_size(path)
            }

        return size(alternative) == size(self.chosen) and _accepts(alternative, self.first)

    def override(self, alternative: Alternative) -> dict[str, Any]:
        override = from_leaves(self._location(alternative) | self._size(alternative) | self._rest(alternative))
        try:
            plan, places = fallbacks.tried(self.first, self.layers, Layer("", override), _resolve)
        except InputError as error:
            problem = error.problems[0]
            what = problem.message.partition(". ")[0].rstrip(".")
            is_whole = problem.where.partition(" ")[0].endswith(tuple(f".{key}" for key in SIZE_KEYS))
            raise _RuledOutError(what if is_whole else f"its {problem.where.partition(' ')[0]} {what}") from None
        if len(places) == 1 and fallbacks.identity(plan) == fallbacks.identity(self.first):
            raise _RepeatedError("it comes to the same as the first choice")
        return override

    def _location(self, alternative: Alternative) -> Leaves:
        first = self.first
        fixed = Location.in_settings(from_leaves(self.insisted_on))
        region = alternative.region or first.region
        if fixed.implied_region not in (None, region) or (fixed.zone and region != first.region):
            raise _RuledOutError(f"the cluster is set to be in {first.region}")
        if fixed.zone and alternative.zone not in (None, fixed.zone):
            raise _RuledOutError(f"the cluster is set to be in zone {first.zone}")
        if fixed.zone or (region, alternative.zone) == (first.region, first.zone):
            return {}
        names_region = region != first.region or alternative.zone is None
        location: Leaves = {("region",): region if names_region else None, ("zone",): alternative.zone}
        return {path: value for path, value in location.items() if value}

    def _size(self, alternative: Alternative) -> Leaves:
        if self.has_first_size(alternative):
            return {}
        own, chosen = leaves(alternative.settings), leaves(self.chosen.settings)
        size = {path: own.get(path, value_at(self.below, path)) for path in {**own, **chosen} if _is_size(path)}
        for pool in (pool for pool in self.first.pools if any(path[1] == pool.name for path in size)):
            for key in ("machine", "gpus"):
                if self.insisted_on.get(pool.path(key)) is not None:
                    if own.get(pool.path(key)) or not _accepts(alternative, self.first):
                        raise _RuledOutError(f"pools.{pool.name}.{key} is set over it")
                    if key == "machine":
                        return {}
            # The machine that init wrote down must go, and a pool that asks for no GPU gets none.
            for key in ("machine", "gpus") if pool.machine.accelerator else ("machine",):
                size.setdefault(pool.path(key), value_at(self.below, pool.path(key)))
        return {path: value for path, value in size.items() if self.insisted_on.get(path) is None}

    def _rest(self, alternative: Alternative) -> Leaves:
        own, chosen = leaves(alternative.settings), leaves(self.chosen.settings)
        return {
            path: own.get(path, value_at(self.below, path))
            for path in {**own, **chosen}
            if own.get(path, {}) != chosen.get(path, {}) and not _is_size(path) and path not in self.insisted_on
        }
