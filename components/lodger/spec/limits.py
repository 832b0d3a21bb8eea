"""Holds each list and map of the settings to the `SizeLimit` that its field states."""

from collections.abc import Mapping
from typing import Any, get_origin

from lodger.spec.base import Settings, SizeLimit, limit_of
from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath
from lodger.spec.models import CLOUD_NAMES, Cloud, ClusterSpec, cloud_named
from lodger.spec.validate import model_in


def within_limits(data: Mapping[str, Any], findings: Findings) -> dict[str, Any]:
    """`data` less what is refused for its size, so that no time goes into reading that."""
    cloud = cloud_named(str(data.get("cloud")).strip().lower())

    def group(model: type[Settings], given: Any, path: KeyPath) -> Any:
        if isinstance(given, model):  # A program may put a model into a plain dict of arguments.
            given = {key: getattr(given, key) for key in given.model_fields_set}
        if not isinstance(given, Mapping):
            return given
        kept = dict(given)
        for key in filter(model.model_fields.__contains__, given):
            field, value, here = model.model_fields[key], given[key], (*path, key)
            limit, inner = limit_of(field), model_in(field.annotation)
            is_map = get_origin(field.annotation) is dict
            is_collection = isinstance(value, Mapping if is_map else list | tuple)
            if limit and is_collection and is_refused(limit, len(value), cloud, here, findings):
                del kept[key]
            elif inner and is_map and is_collection:
                kept[key] = {name: group(inner, each, (*here, name)) for name, each in value.items()}
            elif inner and not limit:
                kept[key] = group(inner, value, here)
        return kept

    return dict(group(ClusterSpec, data, ()))


def is_refused(limit: SizeLimit, count: int, cloud: Cloud | None, path: KeyPath, findings: Findings) -> bool:
    if count > limit.on(cloud):
        findings.unreadable(path, too_many(limit, count, cloud))
    return count > limit.on(cloud)


def too_many(limit: SizeLimit, count: int, cloud: Cloud | None = None) -> str:
    there = f" on {CLOUD_NAMES[cloud]}" if cloud and limit.on_gcp else ""
    return f"holds {count:,} {limit.of}, and the most is {limit.on(cloud):,}{there}. Remove some."
