"""The permissions that a cluster needs, and the roles that hold them at a scope."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

STEPS = ("up", "refresh", "update", "destroy", "stop", "start", "status", "run")
UP, REFRESH, UPDATE, DESTROY, STOP, START, STATUS, RUN = STEPS
#: These steps are Lodger's own commands rather than Pulumi's.
PAUSE_STEPS = frozenset({STOP, START, STATUS})


@dataclass(frozen=True)
class Need:
    permission: str
    scope: str
    steps: tuple[str, ...]
    because: str
    #: This names the rare case in which it is needed, if it is not always. Lacking such a permission stops no run.
    only_when: str | None = None
    #: This says what the user could do so as not to need it.
    unless: str | None = None
    #: A merged need lists here what its `because` joins.
    reasons: tuple[str, ...] = ()

    @property
    def is_for_pausing(self) -> bool:
        return PAUSE_STEPS.issuperset(self.steps)

    def as_json(self) -> dict[str, Any]:
        optional = {"only_when": self.only_when, "unless": self.unless}
        return {
            "permission": self.permission,
            "scope": self.scope,
            "steps": list(self.steps),
            "because": self.because,
            **{key: value for key, value in optional.items() if value},
        }


@dataclass(frozen=True)
class RoleNeed:
    role: str
    scope: str
    because: str


def merge_needs(needs: Iterable[Need]) -> list[Need]:
    """Gives one entry for each permission and scope. Scopes keep the order in which they first appear."""
    by_scope: dict[str, dict[str, list[Need]]] = {}
    for need in dict.fromkeys(needs):
        by_scope.setdefault(need.scope, {}).setdefault(need.permission, []).append(need)
    return [_merge(group[permission]) for group in by_scope.values() for permission in sorted(group)]


def _merge(alike: list[Need]) -> Need:
    always = [need for need in alike if not need.only_when]
    reasons = tuple(dict.fromkeys(need.because for need in alike))
    ways_out = list(dict.fromkeys(need.unless for need in always or alike))
    return Need(
        alike[0].permission,
        alike[0].scope,
        steps=tuple(step for step in STEPS if any(step in need.steps for need in alike)),
        because=", ".join(reasons),
        only_when=None if always else alike[0].only_when,
        unless=" and ".join(filter(None, ways_out)) if all(ways_out) else None,
        reasons=reasons,
    )


def by_scope(needs: Iterable[Need]) -> dict[str, list[Need]]:
    grouped: dict[str, list[Need]] = {}
    for need in needs:
        grouped.setdefault(need.scope, []).append(need)
    return grouped


@cache
def _pattern(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # Azure compares without case, and lets /*/ stand for a single slash too.
    each = (re.escape(pattern).replace(r"/\*/", "/(?:.*/)?").replace(r"\*", ".*") for pattern in patterns)
    return re.compile("|".join(each), re.IGNORECASE)


@dataclass(frozen=True)
class Role:
    name: str
    allowed: tuple[str, ...]
    #: These are subtracted from this role alone. Another role may still allow them.
    excepted: tuple[str, ...] = ()

    def allows(self, permission: str) -> bool:
        return bool(_pattern(self.allowed).fullmatch(permission)) and not _pattern(self.excepted).fullmatch(permission)


def is_within(scope: str, outer: str) -> bool:
    return f"{scope.lower()}/".startswith(f"{outer.lower().rstrip('/')}/")


@dataclass(frozen=True)
class Assignment:
    role: Role
    #: None stands for every scope.
    scope: str | None = None

    def __str__(self) -> str:
        place = self.scope and self.scope.rstrip("/").rpartition("/")[2].strip("<>")
        return f"{self.role.name} on {place}" if place else self.role.name


def smallest_roles(roles: Sequence[Role], permissions: Collection[str]) -> list[Role]:
    """Returns the narrowest set that allows every permission, or none. `roles` run from narrow to wide."""
    allowed = [frozenset(filter(role.allows, permissions)) for role in roles]
    useful = [rank for rank in range(len(roles)) if allowed[rank]]
    sets = (ranks for size in range(1, len(useful) + 1) for ranks in combinations(useful, size))
    enough = [ranks for ranks in sets if len(frozenset().union(*(allowed[rank] for rank in ranks))) == len(permissions)]
    best = min(enough, key=lambda ranks: ranks[::-1], default=())
    return [roles[rank] for rank in reversed(best)]
