"""Roles, and roles held at a scope. Both clouds' scopes are paths, and a grant covers what lies under it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations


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

    def __str__(self) -> str:
        place = self.scope and self.scope.rstrip("/").rpartition("/")[2].strip("<>")
        return f"{self.role.name} on {place}" if place else self.role.name


def smallest_roles(roles: Sequence[Role], permissions: Collection[str]) -> list[Role]:
    """The narrowest set that allows every permission, or none. `roles` run from narrow to wide."""
    allowed = [frozenset(filter(role.allows, permissions)) for role in roles]
    useful = [rank for rank in range(len(roles)) if allowed[rank]]
    sets = (ranks for size in range(1, len(useful) + 1) for ranks in combinations(useful, size))
    enough = [ranks for ranks in sets if len(frozenset().union(*(allowed[rank] for rank in ranks))) == len(permissions)]
    best = min(enough, key=lambda ranks: ranks[::-1], default=())
    return [roles[rank] for rank in reversed(best)]
