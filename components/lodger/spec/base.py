"""What all groups of settings share: no unknown keys, and a stated effect of changing each."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, cast

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


class Change(StrEnum):
    """What changing a setting does to the nodes of a running stack."""

    NOTHING = "no cloud change"
    IN_PLACE = "in place"
    REBOOT = "reboots"
    REPLACE = "loses the disk"
    REFUSED = "refused"


@dataclass(frozen=True)
class SizeLimit:
    """The most that a list or map may hold. Each has one."""

    most: int
    of: str
    on_gcp: int | None = None

    def on(self, cloud: str | None) -> int:
        by_cloud = {"azure": self.most, "gcp": self.on_gcp or self.most}
        return by_cloud.get(cloud or "", max(by_cloud.values()))


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def setting(
    default: Any,
    doc: str,
    change: Change = Change.NOTHING,
    *,
    on_gcp: Change | None = None,
    limit: SizeLimit | None = None,
) -> Any:
    """A field of the config reference. `on_gcp` is for a change that acts differently there."""
    effects: dict[str, Any] = {"x-change": {"azure": change.value, "gcp": (on_gcp or change).value}}
    if limit:
        effects["x-limit"] = limit
    if callable(default):
        return Field(default_factory=default, description=doc, json_schema_extra=effects)
    return Field(default, description=doc, json_schema_extra=effects)


def limit_of(field: FieldInfo) -> SizeLimit | None:
    return cast(dict[str, Any], field.json_schema_extra or {}).get("x-limit")


def acts_only_elsewhere(field: FieldInfo, cloud: str) -> bool:
    """Whether a setting changes nothing on this cloud, and something on another."""
    effects = cast(dict[str, Any], field.json_schema_extra)["x-change"]
    return effects[cloud] == Change.NOTHING and set(effects.values()) != {Change.NOTHING}
