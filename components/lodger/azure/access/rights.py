"""Scopes and custom roles on Azure."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from lodger.azure import ids
from lodger.azure.access.permissions import needs_of as needs_of
from lodger.azure.access.roles import BUILT_IN as BUILT_IN
from lodger.azure.ids import intended_subscription
from lodger.azure.resources.identity import revoke_line
from lodger.model.clouds import ConfigReader
from lodger.model.permissions import Assignment, Need, RoleNeed, by_scope
from lodger.model.plan import Plan
from lodger.settings.models import ClusterSpec


def with_account_filled_in(needs: Sequence[Need], plan: Plan, config: ConfigReader) -> tuple[list[Need], list[str]]:
    scopes = {scope: with_account(scope, plan, config) for scope in by_scope(needs)}
    needs = [replace(need, scope=scopes[need.scope]) for need in needs]
    notes = []
    if plan.spec.azure.resource_group:
        notes.append(
            "the group is taken to exist. To create it, these and resourceGroups/write are needed on the subscription."
        )
    if any(ids.SUBSCRIPTION in need.scope for need in needs):
        notes.append(f"set {ids.SUBSCRIPTION_KEY} or ARM_SUBSCRIPTION_ID to fill in <subscription>.")
    return list(needs), notes


def with_account(text: str, plan: Plan, config: ConfigReader) -> str:
    subscription = intended_subscription(plan, config)
    return ids.in_subscription(text, subscription) if subscription else text


def login_roles(plan: Plan) -> list[RoleNeed]:
    """The key is enough."""
    return []


def role_lines(role: str, scope: str) -> tuple[str, str]:
    assignee, where = "--assignee USER", shlex.quote(scope)
    return f"az role assignment create {assignee} --role {shlex.quote(role)} --scope {where}", revoke_line(
        assignee, role, where
    )


def default_assignment(spec: ClusterSpec | None) -> Assignment:
    group = spec.azure.resource_group if spec else None
    contributor = next(role for role in BUILT_IN if role.name == "Contributor")
    return Assignment(contributor, ids.group_id(group) if isinstance(group, str) else None)


def is_proved_by_up(admin_command: str) -> bool:
    return admin_command.startswith(("az provider register ", "az feature register ", "az vm image terms accept "))


def parse_scope(written: str) -> str | None:
    if written.lower().startswith("/providers/microsoft.management/") or written == "/":
        return None
    if written.lower() == "subscription":
        return ids.SUBSCRIPTION
    return written if written.startswith("/") else ids.group_id(written)


def comparable_scope(scope: str, config: ConfigReader) -> str:
    """While the subscription in use is not known, every subscription id is taken to be it."""
    subscription = config(ids.SUBSCRIPTION_KEY)
    return ids.in_subscription(scope, subscription) if subscription else ids.comparable(scope)


def role_definition(name: str, description: str, needs: Sequence[Need]) -> dict[str, object]:
    # The group or subscription that holds each scope.
    assignable = ("/".join(need.scope.split("/")[:5]) for need in needs)
    return {
        "Name": name,
        "IsCustom": True,
        "Description": description,
        "Actions": sorted({need.permission for need in needs}),
        "NotActions": [],
        "AssignableScopes": list(dict.fromkeys(assignable)),
    }


def role_commands(name: str, file: str, scope: str) -> list[str]:
    define = (["az", "role", "definition", verb, "--role-definition", f"@{file}"] for verb in ("create", "update"))
    return [" || ".join(map(shlex.join, define)), role_lines(name, scope)[0]]
