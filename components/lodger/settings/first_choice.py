"""`first_choice`, the patch that takes a moved `lodger:cluster` back to what the user wrote.

A patch is an override of `lodger:cluster` alone: its null removes the key there, so that a `lodger:from` file decides
again. A key that was itself null is therefore recorded as the text "null".
"""

from collections.abc import Mapping
from typing import Any

KEY = "first_choice"
_NULL = "null"
#: The groups that ask for something even when they are empty. Pools do too, but no fallback adds one.
_SWITCHES = (("identity",), ("gcp", "flex_start"))


def is_switch(path: tuple[str, ...]) -> bool:
    return path in _SWITCHES or (len(path) == 4 and path[::2] == ("pools", "disks"))


def patch(start: Mapping[str, Any], end: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """What `patched` needs to make `end` of `start`. It names single keys, so that other edits beside them last."""
    changes: dict[str, Any] = {}
    for key in {**start, **end}:
        old, new = start.get(key), end.get(key, {})
        if isinstance(old, Mapping) and isinstance(new, Mapping) and (key in end or not is_switch((*path, key))):
            changes |= {key: inner} if (inner := patch(old, new, (*path, key))) else {}
        elif key not in end:
            changes[key] = None
        elif key not in start or old != new:
            changes[key] = _recorded(new)
    return changes


def _recorded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _recorded(each) for key, each in value.items()}
    return _NULL if value is None else value


def patched(start: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    end = dict(start)
    for key, value in changes.items():
        if value is None:
            end.pop(key, None)
        elif isinstance(value, Mapping):
            end[key] = patched(below if isinstance(below := end.get(key), Mapping) else {}, value)
        else:
            end[key] = None if value == _NULL else value
    return end


def restored(cluster: Mapping[str, Any]) -> dict[str, Any]:
    way_back = cluster.get(KEY)
    return patched(cluster, {**(way_back if isinstance(way_back, Mapping) else {}), KEY: None})


def moved(first: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`first` with a patch applied, and with the way back."""
    cluster = patched(first, changes)
    return {**cluster, KEY: way_back} if (way_back := patch(cluster, first)) else cluster
