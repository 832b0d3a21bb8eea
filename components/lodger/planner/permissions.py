"""The permissions that a blueprint needs, which of them a caller lacks, and how to ask for those."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from lodger.model import clouds
from lodger.model.blueprint import AdminStep, Blueprint
from lodger.model.deferred import is_known, offline
from lodger.model.names import digest
from lodger.model.permissions import Assignment, Need, Role, RoleNeed, by_scope, is_within, merge_needs, smallest_roles
from lodger.model.plan import Plan
from lodger.settings.models import CLOUD_NAMES
from lodger.system.text import counted

FILE = "role.json"
_OF_OWN_PROGRAM = (
    "> This page covers the cluster, and not the other resources of its Pulumi program. Where it names one of those, "
    "the id comes from a trial run, and must be replaced with the real one before the command is run. If the program "
    "has yet to create that resource, run its command once it exists."
)


def needs_of(blueprint: Blueprint) -> list[Need]:
    return merge_needs(clouds.access(blueprint.plan.cloud).needs_of(blueprint))


def offline_blueprint(plan: Plan, is_absent: Callable[[str], bool] = lambda name: False) -> Blueprint:
    return clouds.resources(plan.cloud).build_offline(plan, is_absent)


@dataclass(frozen=True)
class Caller:
    assignments: tuple[Assignment, ...]
    #: This gives every spelling of a scope the same text.
    comparable: Callable[[str], str]

    def roles_at(self, scope: str) -> list[Role]:
        return [
            each.role
            for each in self.assignments
            if each.scope is None or is_within(self.comparable(scope), self.comparable(each.scope))
        ]

    def may(self, permission: str, scope: str) -> bool:
        return any(role.allows(permission) for role in self.roles_at(scope))

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(map(str, self.assignments)))


def missing_report(missing: Sequence[Need]) -> str:
    count = len(missing)
    lines = [f"{count} permission{' is' if count == 1 else 's are'} missing. No part of the cluster was changed."]
    for scope, needs in by_scope(missing).items():
        lines.append(f"On {scope}:")
        for need in needs:
            lines.append(f"  {need.permission}: {need.steps[0]} would fail, for {need.because}.")
            if need.unless:
                lines[-1] += f" Not needed if you {need.unless}."
    lines.append("For a role that has them all, run: lodger permissions STACK --role-file")
    return "\n".join(lines)


def rare_gaps_warning(missing: Sequence[Need]) -> str:
    lines = (f"  {need.permission} on {need.scope}, needed only when {need.only_when}" for need in missing)
    return "\n".join(["These permissions are missing, and stop nothing now:", *lines])


def request(blueprint: Blueprint, needs: Sequence[Need], fill_in: Callable[[str], str], *, is_own_program: bool) -> str:
    """`fill_in` puts the account into a text, as far as it is known."""
    plan = blueprint.plan
    rights, roles = clouds.access(plan.cloud), list(_roles(blueprint, needs))
    login = list(rights.login_roles(plan))
    mine = [
        AdminStep(f"The role {each.role} for me", *rights.role_lines(each.role, each.scope))
        for each in (*roles, *login)
    ]
    later = [step for step in blueprint.admin_steps if step.needs_nodes or not is_known(step.command)]
    first = [step for step in blueprint.admin_steps if all(step is not each for each in later)]
    steps = [*mine, *first, *later]
    lasting = dict.fromkeys(f"- {step.purpose}" for step in steps if step.undo is None)
    parts = [f"# Access for the cluster {_code(plan.stack.component if is_own_program else plan.name)}"]
    if is_own_program:
        parts.append(_OF_OWN_PROGRAM)
    parts += [
        f"I would like to run {counted(plan.node_count, 'virtual machine')} on {CLOUD_NAMES[plan.cloud]} in "
        f"{plan.zone if plan.zone and plan.region in plan.zone else plan.region}, with Pulumi. "
        "In the commands, replace `USER` with my sign-in name. Each command can safely be run again.",
        "## Roles",
        "These are the smallest built-in roles with which I can create, change, stop and delete the cluster. "
        "If you prefer a custom role with only the permissions that it takes, I can send its definition.",
        _table(roles),
        *(["## Rights to log in", _table(login)] if login else []),
        *_section("To do before the cluster is created", [(step.purpose, step.command) for step in (*mine, *first)]),
        *_section("To do once the cluster exists", [(step.purpose, step.command) for step in later]),
        *_section("How to revoke access", [(step.purpose, step.undo) for step in reversed(steps) if step.undo]),
    ]
    if later:
        parts.append("Revoke the nodes' roles before the cluster is deleted, while their identity exists.")
    if lasting:
        parts += ["These have no command that revokes them, since others may rely on them:", "\n".join(lasting)]
    return fill_in("\n\n".join(parts))


def _roles(blueprint: Blueprint, needs: Sequence[Need]) -> Iterator[RoleNeed]:
    for scope, here in by_scope(need for need in needs if need.is_for_pausing or not need.only_when).items():
        roles = smallest_roles(clouds.access(blueprint.plan.cloud).BUILT_IN, {need.permission for need in here})
        for role in roles:
            # A role is there for what no other of them allows.
            own = (need for need in here if [each for each in roles if each.allows(need.permission)] == [role])
            reasons = dict.fromkeys(reason for need in own for reason in need.reasons)
            yield RoleNeed(role.name, scope, ", ".join(reasons))


def _table(roles: Iterable[RoleNeed]) -> str:
    rows = ((each.role, _code(each.scope).replace("|", "\\|"), each.because) for each in roles)
    return "\n".join(f"| {' | '.join(row)} |" for row in (("Role", "On", "For"), ("---",) * 3, *rows))


def _section(heading: str, commands: Sequence[tuple[str, object]]) -> list[str]:
    lines = []
    for purpose, alike in groupby(commands, key=lambda each: each[0]):
        lines += [f"# {purpose}", *(offline(command) for _, command in alike)]
    return [f"## {heading}", "\n".join(["```sh", *lines, "```"])] if lines else []


def _code(text: str) -> str:
    ticks = "`" * (text.count("`") + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def role_file(plan: Plan, needs: Sequence[Need]) -> str:
    """Returns JSON, which both `az role definition create` and `gcloud iam roles create` read."""
    description = f"Runs the Lodger cluster {plan.name[:60]} through its whole lifecycle."
    return json.dumps(clouds.access(plan.cloud).role_definition(_role_name(plan, needs), description, needs), indent=2)


def _role_name(plan: Plan, needs: Sequence[Need]) -> str:
    # Azure wants a role's name to be unique in the whole tenant.
    return plan.names.make("role", immutable=(digest([(need.permission, need.scope) for need in needs]),))


def instructions(plan: Plan, needs: Sequence[Need]) -> list[str]:
    scopes = by_scope(needs)
    home, *elsewhere = scopes
    commands = clouds.access(plan.cloud).role_commands(_role_name(plan, needs), FILE, home)
    lines = [f"Save this as {FILE}. An administrator then runs:", *(f"  {command}" for command in commands)]
    for scope in elsewhere:
        lines.append(f"These grants belong at another scope, {scope}:")
        lines += [f"  {need.permission}" for need in scopes[scope]]
    if elsewhere:
        lines.append("The role holds them too. For one narrower role per scope, add: --scope SCOPE")
    return lines
