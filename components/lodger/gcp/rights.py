"""Scopes and custom roles on GCP."""

import shlex
from collections.abc import Iterator, Sequence

from lodger.gcp import ids
from lodger.gcp.bindings import grant_line, revoke_line
from lodger.gcp.permissions import needs_of as needs_of
from lodger.gcp.project import project_of
from lodger.gcp.roles import BUILT_IN as BUILT_IN
from lodger.plan.model import Plan
from lodger.plan.needs import Need, RoleNeed
from lodger.plan.protocols import ConfigReader
from lodger.plan.roles import Assignment
from lodger.spec.models import ClusterSpec


def with_account_filled_in(needs: Sequence[Need], plan: Plan, config: ConfigReader) -> tuple[list[Need], list[str]]:
    return list(needs), [f"set gcp.project to fill in {ids.PROJECT}."] if plan.spec.gcp.project is None else []


def with_account(text: str, plan: Plan, config: ConfigReader) -> str:
    """The plan has the project already."""
    return text


def login_roles(plan: Plan) -> Iterator[RoleNeed]:
    """Acting as the nodes' account, which OS Login also takes, is needed to create them too."""
    project = f"projects/{project_of(plan)}"
    if plan.spec.gcp.iap:
        yield RoleNeed("roles/iap.tunnelResourceAccessor", project, "SSH through Identity-Aware Proxy")
    if plan.spec.gcp.os_login:
        yield RoleNeed("roles/compute.osAdminLogin", project, "SSH with OS Login, and sudo on the nodes")


def role_lines(role: str, scope: str) -> tuple[str, str]:
    return grant_line(scope, "user:USER", role), revoke_line(scope, "user:USER", role)


def default_assignment(spec: ClusterSpec | None) -> Assignment:
    return Assignment(next(role for role in BUILT_IN if role.name == "roles/editor"))


def is_proved_by_up(admin_command: str) -> bool:
    """A queued pool makes its nodes after `up`, so only then does a missing grant show."""
    return False


def parse_scope(written: str) -> str | None:
    if written.startswith(("organizations/", "folders/")):
        return None
    if "@" in written and "/" not in written:
        return ids.service_account_path(written, ids.PROJECT)
    return ids.grant_scope(written) or ids.relative(written)


def comparable_scope(scope: str, config: ConfigReader) -> str:
    return scope


def role_definition(name: str, description: str, needs: Sequence[Need]) -> dict[str, object]:
    permissions = sorted({need.permission for need in needs})
    return {"title": name, "description": description, "stage": "GA", "includedPermissions": permissions}


def role_commands(name: str, file: str, scope: str) -> list[str]:
    # A role is granted only within its own project, which a bucket's name does not tell.
    project = "PROJECT" if scope.startswith("buckets/") else ids.project_of(scope)
    role_id = name.replace("-", "_")
    options = shlex.join([role_id, f"--project={project}", f"--file={file}"])
    define = f"gcloud iam roles create {options} || gcloud iam roles update {options} --quiet"
    return [define, grant_line(scope, "user:USER", f"projects/{project}/roles/{role_id}")]
