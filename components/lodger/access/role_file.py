"""A custom role that holds exactly what a cluster needs, and the commands that put it to use."""

import json
import shlex
from collections.abc import Sequence

from lodger.gcp import ids as gcp_ids
from lodger.plan.model import Plan
from lodger.plan.names import digest
from lodger.plan.needs import Need, by_scope

FILE = "role.json"


def role_file(plan: Plan, needs: Sequence[Need]) -> str:
    """JSON, which both `az role definition create` and `gcloud iam roles create` read."""
    permissions = sorted({need.permission for need in needs})
    description = f"Runs the Lodger cluster {plan.name[:60]} through its whole lifecycle."
    role: dict[str, object]
    if plan.cloud == "azure":
        role = {
            "Name": _role_name(plan, needs),
            "IsCustom": True,
            "Description": description,
            "Actions": permissions,
            "NotActions": [],
            "AssignableScopes": list(dict.fromkeys(_assignable(need.scope) for need in needs)),
        }
    else:
        title = _role_name(plan, needs)
        role = {"title": title, "description": description, "stage": "GA", "includedPermissions": permissions}
    return json.dumps(role, indent=2)


def _role_name(plan: Plan, needs: Sequence[Need]) -> str:
    # Azure wants a role's name to be unique in the whole tenant.
    return plan.names.make("role", immutable=(digest([(need.permission, need.scope) for need in needs]),))


def _assignable(scope: str) -> str:
    """The group or subscription that holds `scope`."""
    return "/".join(scope.split("/")[:5])


def instructions(plan: Plan, needs: Sequence[Need]) -> list[str]:
    name = _role_name(plan, needs)
    scopes = by_scope(needs)
    home, *elsewhere = scopes
    if plan.cloud == "azure":
        create = ["az", "role", "definition", "create", "--role-definition", f"@{FILE}"]
        assign = ["az", "role", "assignment", "create", "--assignee", "USER", "--role", name, "--scope", home]
    else:
        project, role_id = gcp_ids.project_of(home), name.replace("-", "_")
        create = ["gcloud", "iam", "roles", "create", role_id, f"--project={project}", f"--file={FILE}"]
        binding = ["--member=user:USER", f"--role=projects/{project}/roles/{role_id}"]
        assign = ["gcloud", "projects", "add-iam-policy-binding", project, *binding]
    lines = [f"Save this as {FILE}. An administrator then runs:", f"  {shlex.join(create)}", f"  {shlex.join(assign)}"]
    if home.count("/") != 1 and plan.cloud == "gcp":
        lines[2] = f"  and grants the role on {home}"
    for scope in elsewhere:
        lines.append(f"These grants belong at another scope, {scope}:")
        lines += [f"  {need.permission}" for need in scopes[scope]]
    if elsewhere:
        lines.append("The role holds them too. For one narrower role per scope, add: --scope SCOPE")
    return lines
