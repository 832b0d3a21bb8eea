"""Turns merged data into a `ClusterSpec`, reporting each bad value and carrying on without it."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from lodger.errors import closest, near_miss
from lodger.spec.base import Settings
from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath, dotted, value_at
from lodger.spec.models import CLOUD_NAMES, LAUNCH_KEYS, ClusterSpec
from lodger.spec.setting_types import type_at

_MESSAGES = {
    "missing": "is required.",
    "model_type": "must be a map of settings.",
    "dict_type": "must be a map.",
    "tuple_type": "must be a list.",
    "bool_parsing": "must be true or false.",
    "bool_type": "must be true or false.",
    "int_parsing": "must be a whole number.",
    "int_type": "must be a whole number.",
    "int_from_float": "must be a whole number.",
    "float_parsing": "must be a number.",
    "float_type": "must be a number.",
}


def validate(data: Mapping[str, Any], findings: Findings) -> ClusterSpec:
    while True:
        try:
            return ClusterSpec.model_validate(data)
        except ValidationError as invalid:
            bad_paths, meant_paths = [], []
            for error in invalid.errors():
                path = tuple(key for key in error["loc"] if key != "[key]")
                if error["type"] == "extra_forbidden":
                    message, meant = _unknown_key(path)
                    findings.unreadable(path, message)
                    meant_paths += [meant] if meant and value_at(data, meant) is None else []
                else:
                    findings.unreadable(path, _message(error))
                bad_paths.append(path)
            data = _without(data, bad_paths)
            for meant in meant_paths:
                findings.mute(meant)


def readable(data: Mapping[str, Any]) -> ClusterSpec:
    """The settings less their bad values, for a caller that leaves those to be reported later."""
    return validate({key: value for key, value in data.items() if key not in LAUNCH_KEYS}, Findings([]))


def _message(error: ErrorDetails) -> str:
    if error["type"] == "literal_error":
        expected = error["ctx"]["expected"]
        choices = expected.split("'")[1::2]
        return f"must be {expected}.{near_miss(str(error['input']), choices)}"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return _MESSAGES.get(error["type"]) or error["msg"].replace("Input should", "must") + "."


def _unknown_key(path: KeyPath) -> tuple[str, KeyPath | None]:
    """The message for an unknown key, and the setting that was probably meant."""
    key = str(path[-1])
    known = list(_model_at(path[:-1]).model_fields)
    if meant := closest(key, known):
        return f"is not a setting. Did you mean '{meant}'?", (*path[:-1], meant)
    for group in (("pools", "NAME"), ("ssh",), *((cloud,) for cloud in CLOUD_NAMES), ("task",), ()):
        if key in _model_at(group).model_fields:
            return f"is not a setting here. Did you mean '{dotted((*group, key))}'?", (*group, key)
    return f"is not a setting. The settings here are {', '.join(known)}.", None


def model_in(annotation: Any) -> type[Settings] | None:
    """The group of settings that a field holds, alone or in a list or map."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)


def _model_at(path: KeyPath) -> type[Settings]:
    model = model_in(type_at(path))
    assert model
    return model


def _without(data: Mapping[Any, Any], paths: Sequence[KeyPath]) -> dict[Any, Any]:
    """`data` less the value at each path, or less the whole list that holds it."""
    inside: dict[str | int, list[KeyPath]] = {}
    for path in paths:
        inside.setdefault(path[0], []).append(path[1:])
    pruned = dict(data)
    for key, rests in inside.items():
        below = pruned.pop(key, None)
        if isinstance(below, Mapping) and all(rest and rest[0] in below for rest in rests):
            pruned[key] = _without(below, rests)
    return pruned
