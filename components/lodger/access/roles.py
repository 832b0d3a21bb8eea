"""Roles, and roles held at a scope. Both clouds' scopes are paths, and a grant covers what lies under it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache


@cache
def _pattern(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # Azure compares without case, and lets /*/ stand for a single slash too.
    each = (re.escape(pattern).replace(r"/\*/", "/(?:.*/)?").replace(r"\*", ".*") for pattern in patterns)
    return re.compile("|".join(each), re.IGNORECASE)


@dataclass(frozen=True)
class Role:
    name: str
    allowed: tuple[str, ...]
    #: Subtracted from this role alone. Another role may still allow them.
    excepted: tuple[str, ...] = ()

    def allows(self, permission: str) -> bool:
        return bool(_pattern(self.allowed).fullmatch(permission)) and not _pattern(self.excepted).fullmatch(permission)


def is_within(scope: str, outer: str) -> bool:
    return f"{scope.lower()}/".startswith(f"{outer.lower().rstrip('/')}/")


@dataclass(frozen=True)
class Assignment:
    role: Role
    #: None: everywhere.
    scope: str | None = None

    def covers(self, scope: str) -> bool:
        return self.scope is None or is_within(scope, self.scope)

    def __str__(self) -> str:
        return f"{self.role.name} on {self.scope}" if self.scope else self.role.name


def permits(assignments: Iterable[Assignment], permission: str, scope: str) -> bool:
    return any(each.covers(scope) and each.role.allows(permission) for each in assignments)
