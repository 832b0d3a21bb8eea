"""Layers of settings, their deep merge, and where each merged value came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from lodger.errors import Finding
from lodger.errors import KeyPath as KeyPath


@dataclass(frozen=True)
class Alternative:
    """One of the places or sizes that a SkyPilot or Ray file would accept."""

    #: This is its key in that file, and `place` has the line.
    origin: KeyPath
    region: str | None = None
    zone: str | None = None
    #: They hold all else that it decides, in the shape of `lodger:cluster`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The notes on its own keys matter only if it becomes a fallback.
    notes: Sequence[Finding] = ()
    place: str = ""


@dataclass(frozen=True)
class Layer:
    """Settings in the shape of `lodger:cluster`, from one source."""

    source: str
    data: Mapping[str, Any]
    #: These are more exact than `source`, such as "task.yaml:7". A key's place also covers what is under it.
    places: Mapping[KeyPath, str] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    #: Only the command line may name files outside the project.
    from_command_line: bool = False
    is_input_file: bool = field(default=False, kw_only=True)
    #: Whether it is `lodger:placement`, which says where `lodger launch` put the stack.
    is_placement: bool = field(default=False, kw_only=True)
    #: The first is the one that `data` describes. The planner makes fallbacks of the others.
    alternatives: Sequence[Alternative] = field(default=(), kw_only=True)
    #: An input file may also give keys of a provider's config.
    provider_config: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    def place(self, path: KeyPath) -> str:
        return nearest(self.places, path, self.source)


def nearest(places: Mapping[KeyPath, str], path: KeyPath, default: str) -> str:
    """Returns the place of `path`, or of the nearest key above it."""
    return next((places[path[:length]] for length in range(len(path), 0, -1) if path[:length] in places), default)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Maps merge key by key at every depth, lists and scalars replace, and a null unsets."""
    merged = dict(base)
    for key, value in over.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            below = merged.get(key)
            merged[key] = merge(below if isinstance(below, Mapping) else {}, value)
        else:
            merged[key] = value
    return merged


def overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merges as `merge` does, but keeps nulls, which still have a lower layer's value to unset."""
    merged = dict(below)
    for key, value in above.items():
        both_are_maps = isinstance(value, Mapping) and isinstance(below.get(key), Mapping)
        merged[key] = overlay(below[key], value) if both_are_maps else value
    return merged


def merge_layers(layers: Iterable[Layer]) -> dict[str, Any]:
    return reduce(merge, (layer.data for layer in layers), {})


def nest(path: Sequence[str], value: Any) -> dict[str, Any]:
    """Returns the smallest map that holds `value` at `path`."""
    return {path[0]: nest(path[1:], value) if path[1:] else value}


def leaves(data: Mapping[str, Any]) -> dict[tuple[str, ...], Any]:
    """Returns each value that is not a map with keys, by its path. Nulls are among them."""
    found: dict[tuple[str, ...], Any] = {}
    for key, value in data.items():
        inner = leaves(value) if isinstance(value, Mapping) and value else {(): value}
        found |= {(key, *path): each for path, each in inner.items()}
    return found


def from_leaves(values: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    return reduce(overlay, (nest(path, value) for path, value in values.items()), {})


def value_at(data: Any, path: KeyPath) -> Any:
    """Returns the value at `path`, or None. A list counts as one value, since layers replace it whole."""
    for key in path:
        if isinstance(key, int):
            break
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


def layer_of(layers: Sequence[Layer], path: KeyPath) -> Layer | None:
    """Returns the layer whose value at `path` won the merge."""
    return next((layer for layer in reversed(layers) if value_at(layer.data, path) is not None), None)


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")
