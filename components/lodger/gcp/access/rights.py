"""Scopes, predefined roles and custom roles on GCP."""

import shlex
from collections.abc import Iterator, Sequence

from lodger.gcp import ids
from lodger.gcp.access.permissions import needs_of as needs_of
from lodger.gcp.ids import cluster_project
from lodger.gcp.resources.identity import grant_line, revoke_line
from lodger.model.clouds import ConfigReader
from lodger.model.permissions import Assignment, Need, Role, RoleNeed
from lodger.model.plan import Plan
from lodger.settings.models import ClusterSpec


def _compute(permissions: str) -> tuple[str, ...]:
    return tuple(f"compute.{permission}" for permission in permissions.split())


_SEE_APIS = "serviceusage.services.get"
_LOOK_AROUND = (
    *_compute("projects.get regions.get zones.get networks.get subnetworks.get firewalls.get routers.get"),
    *_compute("networks.list subnetworks.list firewalls.list routers.list"),
    _SEE_APIS,
)
_SEE_OFFERS = _compute("machineTypes.get acceleratorTypes.get")
_POLL = _compute("zoneOperations.get regionOperations.get globalOperations.get")
_USE_SUBNETS = _compute("subnetworks.use subnetworks.useExternalIp")
_ACCOUNTS = tuple(f"iam.serviceAccounts.{verb}" for verb in ("create", "get", "list", "delete"))
_ACT_AS = "iam.serviceAccounts.actAs"
_SEE_LIMITS = ("orgpolicy.policy.get", "cloudquotas.quotas.get")
_READ_POLICY = "resourcemanager.projects.getIamPolicy"

#: From the narrowest to the widest, which is the order in which they are suggested.
BUILT_IN = (
    Role("roles/compute.imageUser", (*_compute("images.useReadOnly images.get images.getFromFamily"), _SEE_APIS)),
    Role("roles/iam.serviceAccountUser", (_ACT_AS, "iam.serviceAccounts.get", "iam.serviceAccounts.list")),
    Role("roles/compute.networkUser", (*_LOOK_AROUND, *_USE_SUBNETS)),
    Role("roles/compute.viewer", (*_compute("*.get *.list images.getFromFamily"), _SEE_APIS)),
    Role("roles/iam.serviceAccountAdmin", _ACCOUNTS),
    Role(
        "roles/compute.securityAdmin",
        (
            *_LOOK_AROUND,
            *_POLL,
            *_compute("firewalls.* networks.updatePolicy instances.list instances.updateShieldedInstanceConfig"),
        ),
    ),
    Role(
        "roles/compute.networkAdmin",
        (
            *_LOOK_AROUND,
            *_POLL,
            *_SEE_OFFERS,
            *_compute("networks.* subnetworks.* routers.* instances.get instances.list instanceGroups.get"),
            *_compute("instanceGroupManagers.get instanceGroupManagers.list instanceGroupManagers.update"),
            "compute.autoscalers.list",
        ),
    ),
    Role(
        "roles/compute.instanceAdmin.v1",
        (
            *_LOOK_AROUND,
            *_POLL,
            *_USE_SUBNETS,
            *_SEE_OFFERS,
            *_compute("instances.* disks.* images.* resourcePolicies.*"),
            *_compute("instanceTemplates.* instanceGroupManagers.* instanceGroups.* autoscalers.list"),
        ),
    ),
    Role("roles/compute.admin", ("compute.*", _SEE_APIS)),
    Role("roles/storage.admin", ("storage.*",)),
    Role("roles/resourcemanager.projectIamAdmin", (_READ_POLICY, "resourcemanager.projects.setIamPolicy")),
    Role("roles/editor", ("compute.*", *_ACCOUNTS, _ACT_AS, _READ_POLICY, _SEE_APIS, *_SEE_LIMITS)),
    Role("roles/owner", ("*",)),
)


def with_account_filled_in(needs: Sequence[Need], plan: Plan, config: ConfigReader) -> tuple[list[Need], list[str]]:
    return list(needs), [f"set gcp.project to fill in {ids.PROJECT}."] if plan.spec.gcp.project is None else []


def with_account(text: str, plan: Plan, config: ConfigReader) -> str:
    """The plan has the project already."""
    return text


def login_roles(plan: Plan) -> Iterator[RoleNeed]:
    """Acting as the nodes' account, which OS Login also takes, is needed to create them too."""
    project = f"projects/{cluster_project(plan)}"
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
