"""The settings of a pool's data disks."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from lodger.spec.base import Change, Settings, setting
from lodger.spec.values import AnyCase, Count, Line, matching

DiskTier = Literal["low", "medium", "high", "ultra", "best"]

_THE_SYSTEMS = re.compile(
    r"/(home(/[^/]+)?|lost\+found|mnt|root|tmp|usr|var)?|/(boot|dev|etc|lib|lib64|proc|run|s?bin|sys)(/.*)?"
    r"|.*/\.(ssh|lodger)(/.*)?"
)


def _mount_path(written: str) -> str:
    path = PurePosixPath("/", written.lstrip("/"))
    if not written.startswith("/") or ".." in path.parts:
        raise ValueError(f"'{written}' is not a full path. Write it like /data.")
    if _THE_SYSTEMS.fullmatch(str(path)):
        raise ValueError(f"the node needs {path} for itself. Choose a new folder, like /data.")
    return str(path)


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a path, like /scratch.")
    return value


MountPath = Annotated[Line, BeforeValidator(_not_a_flag), AfterValidator(_mount_path)]
DiskName = Annotated[
    Line,
    matching(r"[a-z]([a-z0-9-]{0,18}[a-z0-9])?", "up to 20 lower-case letters, digits and hyphens, a letter first"),
]


class Disk(Settings):
    # Not assigned, since a type checker would take that for a default.
    gb: Annotated[
        Count,
        Field(gt=0),
        setting(
            ...,
            "The size in GB. It is required. The disk and its filesystem can grow in place, but cannot shrink.",
            Change.IN_PLACE,
        ),
    ]
    path: Annotated[MountPath, setting(..., "The path at which the disk is mounted. It is required.", Change.IN_PLACE)]
    tier: AnyCase[DiskTier] = setting("medium", "The performance tier of the disk, as for `disk_tier`.", Change.REFUSED)
    keep: bool = setting(
        False,
        "Whether the disk survives `pulumi destroy`. The stack's next `pulumi up` then imports it again. Apply this "
        "setting in a separate `pulumi up`, before other changes.",
    )
