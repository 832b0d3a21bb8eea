"""What a program asks Google's APIs over HTTPS."""

import re
from collections.abc import Callable

from lodger.gcp.catalog.machines import zones
from lodger.gcp.catalog.quotas import BY_FAMILY
from lodger.sandbox.cloud import Request
from lodger.sandbox.gcp import kinds, rules
from lodger.sandbox.store import Properties, Record
from lodger.sandbox.world import World

_MOST_PERMISSIONS = 100


def route(world: World, request: Request) -> Properties | None:
    """Returns the JSON of a success, or None for a call that the sandbox does not know."""
    if found := re.fullmatch(r"/storage/v1/b/([^/]+)/iam/testPermissions", request.path):
        return _permissions(world, f"buckets/{found[1]}", request.query.get("permissions", []))
    if found := re.fullmatch(r"/(?:compute/)?v1/(projects/.+)[:/]testIamPermissions", request.path):
        return _permissions(world, found[1], request.body["permissions"])
    if found := re.fullmatch(r"/(?:compute/)?v1/projects/([^/]+?)(/.*|:get\w+|)", request.path):
        return _read_project(world, request, found[1], found[2])
    return None


def _permissions(world: World, scope: str, permissions: list[str]) -> Properties:
    if len(permissions) > _MOST_PERMISSIONS or any("*" in permission for permission in permissions):
        raise rules.GcpError(400, "invalid", f"Up to {_MOST_PERMISSIONS} permissions can be tested, without wildcards.")
    if scope.startswith("projects/-/"):
        scope = kinds.account_path(scope.rpartition("/")[2], str(world.plan and world.plan.spec.gcp.project))
    held = [permission for permission in permissions if world.gcp().caller.may(permission, scope)]
    return {"permissions": held} if held else {}


def _read_project(world: World, request: Request, project: str, rest: str) -> Properties | None:
    service, scope = request.host.partition(".")[0], f"projects/{project}{rest if rest.startswith('/') else ''}"
    rules.check_service(world.conditions, service, project)
    for pattern, permission, answer in _ROUTES:
        if parts := re.fullmatch(pattern, service + rest):
            is_public = answer is _Project.image and not rules.is_private(scope)
            if not is_public and not world.gcp().caller.may(permission, scope):
                raise rules.denial(permission, scope)
            if (content := answer(_Project(world, project, request), *parts.groups())) is None:
                raise rules.not_found(scope)
            return content
    return None


class _Project:
    """Each answer is the JSON, or None for what does not exist."""

    def __init__(self, world: World, name: str, request: Request) -> None:
        self._world, self._conditions, self._name, self._request = world, world.conditions, name, request

    def _records(self, under: str = "") -> list[Record]:
        start = f"projects/{self._name}/{under}"
        return [each for each in self._world.store.records.values() if each.id.startswith(start)]

    def _has_no_quota(self, region: str) -> bool:
        """A quota is the region's, so the fault of one zone shows while the stack is in that zone."""
        plan = self._world.plan
        return self._conditions.fails_in("quota", region, plan.zone if plan and plan.region == region else None)

    def itself(self) -> Properties:
        has_os_login = "require-os-login" in self._conditions.policies
        return {
            "name": self._name,
            "quotas": rules.list_quotas(self._conditions, self._records(), None, fails=False),
            "commonInstanceMetadata": {"items": [{"key": "enable-oslogin", "value": "true"}]} if has_os_login else {},
        }

    def region(self, region: str) -> Properties:
        names = zones(region) or [f"{region}-{letter}" for letter in "abc"]
        return {
            "zones": [f"projects/{self._name}/zones/{zone}" for zone in names],
            "quotas": rules.list_quotas(self._conditions, self._records(), region, self._has_no_quota(region)),
        }

    def family_quota(self, name: str) -> Properties | None:
        """Every family has the same limit."""
        metric, plan = name.replace("-", "_"), self._world.plan
        if metric not in BY_FAMILY:
            return None
        slices: list[Properties] = [{"details": {"value": str(rules.limit(self._conditions, metric))}}]
        if plan and self._has_no_quota(plan.region):
            slices.insert(0, {"dimensions": {"region": plan.region}, "details": {"value": "0"}})
        return {"dimensions": ["region", BY_FAMILY[metric]], "dimensionsInfos": slices}

    def instances(self, zone: str) -> Properties:
        found = (each for each in self._records(f"zones/{zone}/") if each.type == kinds.INSTANCE)
        items = [{"name": each.name, "status": each.state["currentStatus"]} for each in found]
        return {"items": items} if items else {}

    def resize_request(self, path: str) -> Properties | None:
        found = self._world.store.get(f"projects/{self._name}/{path}")
        return found.state if found else None

    def offer(self, zone: str, name: str) -> Properties | None:
        return None if self._conditions.fails_in("unsold", zone.rpartition("-")[0], zone) else {"name": name}

    def image(self, name: str) -> Properties | None:
        path = f"projects/{self._name}/global/images/{name}"
        if self._conditions.is_absent(path):
            return None
        architecture = rules.architecture(path) or "ARCHITECTURE_UNSPECIFIED"
        return {"status": "READY", "architecture": architecture, "diskSizeGb": str(rules.size_gb(path))}

    def policy(self) -> Properties:
        constraint = self._request.body["constraint"]
        return {"constraint": constraint, **rules.effective_policy(self._conditions, constraint)}

    def service(self, name: str) -> Properties:
        state = "DISABLED" if rules.is_off(self._conditions, name) else "ENABLED"
        return {"state": state, "parent": f"projects/{rules.PROJECT_NUMBER}"}


#: A row has the service with what follows the project's path, the permission, and the answer.
_ROUTES: list[tuple[str, str, Callable[..., Properties | None]]] = [
    (r"compute", "compute.projects.get", _Project.itself),
    (r"compute/regions/([^/]+)", "compute.regions.get", _Project.region),
    (r"compute/zones/([^/]+)/instances", "compute.instances.list", _Project.instances),
    (r"compute/zones/([^/]+)/machineTypes/([^/]+)", "compute.machineTypes.get", _Project.offer),
    (r"compute/zones/([^/]+)/acceleratorTypes/([^/]+)", "compute.acceleratorTypes.get", _Project.offer),
    (r"compute/(zones/.+/resizeRequests/[^/]+)", "compute.instanceGroupManagers.get", _Project.resize_request),
    (r"compute/global/images/(family/[^/]+)", "compute.images.getFromFamily", _Project.image),
    (r"compute/global/images/([^/]+)", "compute.images.get", _Project.image),
    (r"cloudresourcemanager:getEffectiveOrgPolicy", "orgpolicy.policy.get", _Project.policy),
    (r"serviceusage/services/(\w+)\.googleapis\.com", "serviceusage.services.get", _Project.service),
    (
        r"cloudquotas/locations/global/services/compute\.googleapis\.com/quotaInfos/(.+)-per-project-region",
        "cloudquotas.quotas.get",
        _Project.family_quota,
    ),
]
