"""A custom role that holds exactly what a cluster needs, and the commands that put it to use."""

import json
from collections.abc import Sequence

from lodger import clouds
from lodger.plan.model import Plan
from lodger.plan.names import digest
from lodger.plan.needs import Need, by_scope

FILE = "role.json"


def role_file(plan: Plan, needs: Sequence[Need]) -> str:
    """JSON, which both `az role definition create` and `gcloud iam roles create` read."""
    description = f"Runs the Lodger cluster {plan.name[:60]} through its whole lifecycle."
    return json.dumps(clouds.rights(plan.cloud).role_definition(_role_name(plan, needs), description, needs), indent=2)


def _role_name(plan: Plan, needs: Sequence[Need]) -> str:
    # Azure wants a role's name to be unique in the whole tenant.
    return plan.names.make("role", immutable=(digest([(need.permission, need.scope) for need in needs]),))


def instructions(plan: Plan, needs: Sequence[Need]) -> list[str]:
    scopes = by_scope(needs)
    home, *elsewhere = scopes
    commands = clouds.rights(plan.cloud).role_commands(_role_name(plan, needs), FILE, home)
    lines = [f"Save this as {FILE}. An administrator then runs:", *(f"  {command}" for command in commands)]
    for scope in elsewhere:
        lines.append(f"These grants belong at another scope, {scope}:")
        lines += [f"  {need.permission}" for need in scopes[scope]]
    if elsewhere:
        lines.append("The role holds them too. For one narrower role per scope, add: --scope SCOPE")
    return lines
