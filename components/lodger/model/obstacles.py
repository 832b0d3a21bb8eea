"""What would make a `pulumi up` fail in this account, and which of it another place may not have."""

import re
from collections.abc import Iterable

from lodger.errors import SHORTAGES, Finding, Topic

HEADING = "The live checks found what would fail, so no part of the cluster was changed:"


def report(obstacles: Iterable[Finding]) -> str:
    return "\n".join([HEADING, *(f"  - {each}" for each in obstacles)])


def reported_in(error: str) -> list[Finding]:
    """Reads a `report` back out of the error with which Pulumi ended."""
    pattern = rf"^\s*- (\S.*?): (?:({'|'.join(SHORTAGES)}): )?(.*)$"
    found = re.findall(pattern, error.partition(HEADING)[2], re.MULTILINE)
    return [Finding.of_check(where, text, Topic(shortage or Topic.LIVE_CHECK)) for where, shortage, text in found]
