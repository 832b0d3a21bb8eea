"""Runs `pulumi up` in one place after another, until one takes the cluster.

The stack file names each place before it is tried, and changes only once no node or disk is left in the last one.
So the file and the state agree however the command ends.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pulumi.automation import OpType

from lodger.errors import SHORTAGES, LodgerError, Severity, Topic, select
from lodger.launch.consent import Consent
from lodger.launch.losses import COMPUTE_TYPES, DISK_TYPES
from lodger.launch.places import Place
from lodger.launch.revision import save_placement
from lodger.model import clouds
from lodger.settings.models import LAUNCH_KEYS, Cloud
from lodger.stack.engine import Engine, RunFailedError
from lodger.stack.state import Export

_SECONDS_BETWEEN_ROUNDS = 60


@dataclass(frozen=True)
class Shortage:
    """The cloud has refused the cluster for reasons that another place may not have."""

    kinds: frozenset[Topic]
    #: These are the cloud's or the live check's own words.
    details: tuple[str, ...]

    @property
    def summary(self) -> str:
        return " and ".join(each for each in SHORTAGES if each in self.kinds)


def shortage_in(failure: LodgerError, cloud: Cloud) -> Shortage | None:
    """Returns None unless every error is a shortage."""
    if not isinstance(failure, RunFailedError):
        # The cloud's own client has failed, in the same words as its provider would.
        kind = clouds.catalog(cloud).shortage_in(str(failure))
        return Shortage(frozenset([kind]), (str(failure),)) if kind else None
    found: list[tuple[Topic | None, str]] = []
    for error in failure.errors:
        if error.urn:
            found.append((clouds.catalog(cloud).shortage_in(error.message), " ".join(str(error).split())))
        elif problems := select(failure.findings, Severity.ERROR):
            found += [(each.topic, f"{each.where}: {each.message}") for each in problems]
        else:
            return None
    kinds = [kind for kind, _ in found if kind in SHORTAGES]
    if not found or len(kinds) < len(found):
        return None
    # Five hundred nodes fail in the same words, whereas each finding of the checks has its own fix.
    details = dict(reversed(found)).values() if failure.errors[0].urn else (text for _, text in found)
    return Shortage(frozenset(kinds), tuple(details))


class NoPlaceError(LodgerError):
    def __init__(self, message: str, removed: Export | None) -> None:
        super().__init__(message)
        #: This is the state from before the last destroy, if there was one.
        self.removed = removed


@dataclass
class Search:
    engine: Engine
    consent: Consent
    #: It runs `pulumi up`, and returns the outputs.
    up: Callable[[], dict[str, Any]]
    #: It says why the stack may not move. Nothing of such a stack is removed either.
    anchor: str | None
    say: Callable[[str], None]
    _is_ours_to_remove: bool = field(init=False)
    #: This search made these data disks. No node has worked on them, so `keep` does not apply.
    _blank_disks: set[str] = field(default_factory=set)
    _removed: Export | None = None

    def __post_init__(self) -> None:
        self._is_ours_to_remove = self.anchor is None

    def run(self, places: Sequence[Place], retry_seconds: int) -> tuple[Place, dict[str, Any]]:
        """Returns the place that took the cluster, and the stack's outputs. The stack file names the first place."""
        deadline = time.monotonic() + retry_seconds
        while True:
            self.consent.check()
            failures: list[tuple[Place, Shortage]] = []
            for place in self._in_turn(places, failures):
                self.say(f"==> {place.label}")
                try:
                    return place, self.up()
                except RunFailedError as failure:
                    failures.append((place, self._shortage(failure, place)))
            places = self._withdraw(places, place)
            is_hopeless = all(Topic.NOT_SOLD in shortage.kinds for _, shortage in failures)
            if is_hopeless or not _pause(deadline, self.say):
                raise NoPlaceError(self._explain(failures, retry_seconds), self._removed)

    def _explain(self, failures: Sequence[tuple[Place, Shortage]], retry_seconds: int) -> str:
        lines = ["No place took the cluster:"]
        for place, shortage in failures:
            lines += [f"  - {place.label}: {shortage.summary}", *(f"      {each}" for each in shortage.details)]
        advice = "To name other places or machines, set fallbacks."
        if self.anchor:
            lines.append(f"The stack stays where it is, because {self.anchor}.")
            down = f"lodger down {self.engine.stack}"
            advice = f"To start anew in another place, run {down}, and set that place in the stack file."
        return "\n".join([*lines, advice if retry_seconds else f"{advice} To keep trying, pass --retry 2h."])

    def _in_turn(self, places: Sequence[Place], failures: list[tuple[Place, Shortage]]) -> Iterator[Place]:
        """Moves the stack to each place before it yields it."""
        yield (here := places[0])
        for place in places[1:]:
            if self.anchor:
                return
            if any(Topic.QUOTA in shortage.kinds and _share_quota(place, tried) for tried, shortage in failures):
                failures.append((place, Shortage(frozenset([Topic.QUOTA]), ())))
                continue
            self._remove(everything=not _share_network(here, place))
            self._move_to(place)
            yield (here := place)

    def _shortage(self, failure: RunFailedError, place: Place) -> Shortage:
        shortage = shortage_in(failure, place.plan.cloud)
        if shortage is None:
            raise failure
        self.say(f"{place.label}: {shortage.summary}.")
        self._blank_disks |= {
            step.urn for step in failure.steps if step.type in DISK_TYPES and step.op is OpType.CREATE
        }
        if select(failure.findings, topic=Topic.ADOPTED_DISK):
            self.anchor = self.anchor or "a data disk that it kept is here"
        return shortage

    def _withdraw(self, places: Sequence[Place], here: Place) -> Sequence[Place]:
        """Leaves nothing that bills, and the stack file as the user wrote it. Returns the next round's places."""
        if self._is_ours_to_remove:
            self._remove(everything=True)
        if self.anchor:
            return [here]
        first = next(index for index, place in enumerate(places) if not place.placement)
        self._move_to(places[first])
        return [*places[first:], *places[:first]]

    def _move_to(self, place: Place) -> None:
        with self.consent.moving():
            save_placement(self.engine.project, self.engine.stack, place.placement)

    def _remove(self, *, everything: bool) -> None:
        export = self.consent.export
        of_nodes = [entry.urn for entry in export.resources if entry.type in COMPUTE_TYPES | DISK_TYPES]
        if not (export.resources if everything else of_nodes):
            return
        if everything:
            self._removed = export
        if self._blank_disks:
            with self.consent.acting(), self.engine.editing_state() as state:
                for entry in (each for each in state["resources"] if each["urn"] in self._blank_disks):
                    entry.pop("retainOnDelete", None)
            self._blank_disks = set()
        self.engine.destroy(None if everything else of_nodes)


def retry_on_shortage(action: Callable[[], object], cloud: Cloud, seconds: float, say: Callable[[str], None]) -> None:
    """Repeats what makes or starts nodes of a stack that cannot move."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            action()
            return
        except LodgerError as error:
            if (shortage := shortage_in(error, cloud)) is None:
                raise
            say(f"The cloud refuses: {shortage.summary}.")
            if not _pause(deadline, say):
                raise


def _pause(deadline: float, say: Callable[[str], None]) -> bool:
    """Returns False once the time is up."""
    if (seconds := min(deadline - time.monotonic(), _SECONDS_BETWEEN_ROUNDS)) <= 0:
        return False
    say(f"Trying again in {seconds:.0f} seconds.")
    time.sleep(seconds)
    return True


def _share_network(one: Place, other: Place) -> bool:
    """If so, the next `up` keeps the network, which takes minutes to delete and make again."""
    first, second = (
        each.plan.spec.model_dump(exclude={"region", "zone", "pools", *LAUNCH_KEYS}) for each in (one, other)
    )
    return (one.plan.region, first) == (other.plan.region, second)


def _share_quota(one: Place, other: Place) -> bool:
    """Quotas are regional, so another zone changes nothing."""
    return _share_network(one, other) and one.plan.pools == other.plan.pools
