"""Asks the cloud what the caller may do and what would fail, before any write. Only a definite no stops the run."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import pulumi

from lodger.errors import Finding, LodgerError
from lodger.model import obstacles
from lodger.model.blueprint import Blueprint
from lodger.model.clouds import Checker
from lodger.model.permissions import Need, by_scope
from lodger.model.stored import StoredCluster
from lodger.planner.permissions import missing_report, needs_of, rare_gaps_warning
from lodger.system.http import CannotTellError

_CHECKS_AT_ONCE = 8


def run_preflight(connect: Callable[[], Checker], blueprint: Blueprint, stored: StoredCluster) -> None:
    try:
        checker = connect()
    except CannotTellError as reason:
        pulumi.log.warn(_could_not_tell("your permissions", reason))
        return
    missing, found = _missing_permissions(checker, blueprint), _obstacles(checker, blueprint, stored)
    for each in found:
        if not each.blocks:
            pulumi.log.warn(str(each))
    reports = []
    if needed := [need for need in missing if not need.only_when]:
        reports.append(missing_report(needed))
    if blocking := [each for each in found if each.blocks]:
        reports.append(obstacles.report(blocking))
    if reports:
        raise LodgerError("\n".join([*reports, "To go on without this check, set lodger:preflight to false."]))
    if missing:
        pulumi.log.warn(rare_gaps_warning(missing))


def _missing_permissions(checker: Checker, blueprint: Blueprint) -> list[Need]:
    missing: list[Need] = []
    for scope, needs in by_scope(needs_of(blueprint)).items():
        try:
            held = checker.held(scope, [need.permission for need in needs])
        except CannotTellError as reason:
            pulumi.log.warn(_could_not_tell(f"your permissions on {scope}", reason))
            continue
        missing += [need for need in needs if held.get(need.permission) is False]
        if unknown := [need.permission for need in needs if need.permission not in held]:
            pulumi.log.warn(
                _could_not_tell(f"{', '.join(unknown)} on {scope}", "the grant has a condition or cannot be read")
            )
    return missing


def _obstacles(checker: Checker, blueprint: Blueprint, stored: StoredCluster) -> list[Finding]:
    checks = checker.checks(blueprint, stored.current)
    with ThreadPoolExecutor(_CHECKS_AT_ONCE) as threads:
        answers = dict(zip(checks, threads.map(_answer, checks.values()), strict=True))
    untold: dict[str, list[str]] = {}
    for what, (_, reason) in answers.items():
        if reason:
            untold.setdefault(reason, []).append(what)
    if untold:
        listed = "; ".join(f"{', '.join(whats)} ({reason})" for reason, whats in untold.items())
        # Not a warning, since a guest is refused some of these on every run.
        pulumi.log.info(f"The live checks could not tell {listed}. None of this is required.")
    return list(dict.fromkeys(each for answer, _ in answers.values() for each in answer))


def _answer(check: Callable[[], Iterable[Finding]]) -> tuple[list[Finding], str | None]:
    """What the check found, and why it could not tell the rest."""
    found: list[Finding] = []
    try:
        for each in check():
            found.append(each)
    except CannotTellError as reason:
        return found, str(reason)
    except Exception as error:  # An optional check must not stop a run that may well pass.
        return found, f"Lodger could not read an answer or the state: {type(error).__name__}"
    return found, None


def _could_not_tell(what: str, reason: object) -> str:
    return f"Preflight could not tell {what}: {reason}. Going on; see lodger permissions for what is needed."
