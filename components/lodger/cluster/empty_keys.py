"""Finds the keys that a slip of the hand left without a value. The merge takes each for an unset, and drops it."""

from collections.abc import Sequence

from lodger.errors import Problem
from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath, Layer, dotted, leaves, value_at
from lodger.spec.models import LAUNCH_KEYS
from lodger.spec.setting_types import is_map, is_setting


def check(layers: Sequence[Layer], findings: Findings) -> None:
    for index, layer in enumerate(layers):
        given = {key: value for key, value in layer.data.items() if key not in LAUNCH_KEYS}
        for path in (path for path, value in leaves(given).items() if value is None):
            if not is_setting(path[:-1]) or any(value_at(below.data, path) is not None for below in layers[:index]):
                continue
            where = f"{dotted(path)} ({layer.place(path)})"
            if not is_setting(path):
                findings.problems.append(Problem(where, f"is not a setting, and has no value. {_advice(path)}"))
            elif is_map(path[:-1]):
                findings.warn(f"{where}: has no value, so it is ignored. {_advice(path)}")


def _advice(path: KeyPath) -> str:
    if ":" in str(path[-1]):
        return "Put a space after the colon."
    return "Remove it, or put quotes around a value that has a # or, between braces, a comma."
