"""Asks the cloud what the caller may do, before any write. Only a definite gap stops the run."""

from collections.abc import Callable

import pulumi

from lodger.access.report import missing_report, rare_gaps_warning
from lodger.access.required import needs_of
from lodger.errors import LodgerError
from lodger.plan.blueprint import Blueprint
from lodger.plan.needs import Need, by_scope
from lodger.plan.protocols import Checker
from lodger.system.http import CannotTellError


def run_preflight(connect: Callable[[], Checker], blueprint: Blueprint) -> None:
    try:
        checker = connect()
    except CannotTellError as reason:
        pulumi.log.warn(_could_not_tell("your permissions", reason))
        return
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
    if blocking := [need for need in missing if not need.only_when]:
        raise LodgerError(f"{missing_report(blocking)}\nTo go on without this check, set lodger:preflight to false.")
    if missing:
        pulumi.log.warn(rare_gaps_warning(missing))


def _could_not_tell(what: str, reason: object) -> str:
    return f"Preflight could not tell {what}: {reason}. Going on; see lodger permissions for what is needed."
