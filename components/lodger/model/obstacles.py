"""What would make a `pulumi up` fail in this account, and which of it another place may not have."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Shortage(StrEnum):
    CAPACITY = "no capacity"
    QUOTA = "not enough quota"
    NOT_SOLD = "not sold here"


@dataclass(frozen=True)
class Obstacle:
    #: The setting that it concerns.
    where: str
    #: What is wrong, and the setting or the administrator's line that solves it.
    message: str
    shortage: Shortage | None = None
    #: False makes it a warning: the answer is not definite, or this run creates nothing that it concerns.
    blocks: bool = True

    def __str__(self) -> str:
        return " ".join(f"{self.where}: {f'{self.shortage}: ' if self.shortage else ''}{self.message}".split())


HEADING = "The live checks found what would fail, so no part of the cluster was changed:"


def report(obstacles: Iterable[Obstacle]) -> str:
    return "\n".join([HEADING, *(f"  - {each}" for each in obstacles)])


def reported_in(error: str) -> list[Obstacle]:
    """Reads a `report` back out of the error with which Pulumi ended."""
    pattern = rf"^\s*- (\S.*?): (?:({'|'.join(Shortage)}): )?(.*)$"
    found = re.findall(pattern, error.partition(HEADING)[2], re.MULTILINE)
    return [Obstacle(where, message, Shortage(shortage) if shortage else None) for where, shortage, message in found]
