"""What a program asks Google's APIs over HTTPS."""

import re
from collections.abc import Callable

from lodger.gcp.catalog.machines import zones
from lodger.gcp.catalog.quotas import BY_FAMILY
from lodger.sandbox.cloud import Reply, Request
from lodger.sandbox.gcp import kinds, rules
from lodger.sandbox.store import Properties, Record
from lodger.sandbox.world import World

_MOST_PERMISSIONS = 100


def route(world: World, request: Request) -> Reply | None:
    path, query = request.path, request.query
    if found := re.fullmatch(r"/storage/v1/b/([^/]+)/iam/testPermissions", path):
        return _permissions(world, f"buckets/{found[1]}", query.get("permissions", []))
    if found := re.fullmatch(r"/(?:compute/)?v1/(projects/.+)[:/]testIamPermissions", path):
        scope = found[1]
        if scope.startswith("projects/-/"):
            scope = kinds.account_path(scope.rpartition("/")[2], str(world.plan and world.plan.spec.gcp.project))
        return _permissions(world, scope, request.body["permissions"])
    if found := re.fullmatch(r"/compute/v1/(projects/.+/resizeRequests/[^/]+)", path):
        return _resize_request(world, found[1])
    return _read_project(world, request)


def _resize_request(world: World, id_: str) -> Reply:
    if not world.gcp().caller.may("compute.instanceGroupManagers.get", id_):
        return 403, {"error": "Required 'compute.instanceGroupManagers.get' permission"}
    request = world.store.get(id_)
    return (200, request.state) if request else (404, {"error": f"The resource '{id_}' was not found"})


def _permissions(world: World, scope: str, permissions: list[str]) -> Reply:
    if len(permissions) > _MOST_PERMISSIONS or any("*" in permission for permission in permissions):
        return 400, {"error": f"Up to {_MOST_PERMISSIONS} permissions can be tested, without wildcards."}
    held = [permission for permission in permissions if world.gcp().caller.may(permission, scope)]
    return 200, {"permissions": held} if held else {}


def _read_project(world: World, request: Request) -> Reply | None:
    found = re.fullmatch(r"/(?:compute/)?v1/projects/([^/]+?)(/.*|:get\w+|)", request.path)
    if not found:
        return None
    service, project, rest = request.host.partition(".")[0], found[1], found[2]
    if rules.is_off(world.conditions, service):
        metadata = {"service": request.host, "consumer": f"projects/{project}"}
        return _error(403, rules.off_message(service, project), [{"reason": "SERVICE_DISABLED", "metadata": metadata}])
    asked = _Project(world, project, request)
    for pattern, permission, answer in _ROUTES:
        if parts := re.fullmatch(pattern, service + rest):
            scope = f"projects/{project}{rest if rest.startswith('/') else ''}"
            is_public = answer is _Project.image and not rules.is_private(scope)
            if not is_public and not world.gcp().caller.may(permission, scope):
                return _error(403, f"Required '{permission}' permission for '{scope}'")
            content = answer(asked, *parts.groups())
            return _error(404, f"The resource '{scope}' was not found") if content is None else (200, content)
    return None


def _error(status: int, message: str, details: list[Properties] | None = None) -> Reply:
    return status, {"error": {"code": status, "message": message, "details": details or []}}


class _Project:
    """Each answer is the JSON, or None for what does not exist."""

    def __init__(self, world: World, name: str, request: Request) -> None:
        self._world, self._conditions, self._name, self._request = world, world.conditions, name, request

    def _records(self, under: str = "") -> list[Record]:
        return [
            each for each in self._world.store.records.values() if each.id.startswith(f"projects/{self._name}/{under}")
        ]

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
        found = [each for each in self._records(f"zones/{zone}/") if each.type == kinds.INSTANCE]
        return (
            {"items": [{"name": each.name, "status": each.state["currentStatus"]} for each in found]} if found else {}
        )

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
