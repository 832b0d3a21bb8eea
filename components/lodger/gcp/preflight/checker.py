"""Asks GCP which permissions the caller holds, and chooses the live checks."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

import pulumi
from pulumi_gcp import organizations
from pydantic import BaseModel

from lodger.errors import Finding
from lodger.gcp import ids
from lodger.gcp.preflight import checks as policies
from lodger.gcp.preflight.api import Reader
from lodger.gcp.preflight.changes import Changes
from lodger.gcp.preflight.checks import check_image, check_offer, check_service, image_of, needed_services
from lodger.gcp.preflight.quota import check_quota
from lodger.model.blueprint import Blueprint
from lodger.model.clouds import ConfigReader
from lodger.model.stored import StoredResource
from lodger.system.http import Api, CannotTellError, from_provider


def checks_of(reader: Reader, changes: Changes) -> dict[str, Callable[[], Iterable[Finding]]]:
    checks: dict[str, Callable[[Reader, Changes], Iterable[Finding]]] = {"the quota": check_quota}
    for service in needed_services(changes):
        checks[f"whether {service.name} is on"] = partial(check_service, service=service)
    for pool in changes.pools:
        machine, image = pool.machine, image_of(pool)
        name = f"{machine.name} with {machine.gpu}" if machine.gpu_is_attached else machine.name
        checks[f"whether the zone sells {name}"] = partial(check_offer, machine=machine)
        checks[f"whether {image} fits"] = partial(check_image, path=image)
    if changes.pools:
        checks |= {
            "whether OS Login is on": policies.check_os_login,
            "the policy on Shielded VMs": policies.check_shielded_vm,
            "the policy on public addresses": policies.check_addresses,
            "the policy on images": policies.check_image_projects,
        }
    return {what: partial(check, reader, changes) for what, check in checks.items()}


_PERMISSIONS_A_CALL = 100

# The provider's config key and variable that override each endpoint, and the endpoint's usual host and path.
_SERVICES = {
    "projects": ("resourceManager", "RESOURCE_MANAGER", "cloudresourcemanager", "v1"),
    "iam": ("iamBeta", "IAM_BETA", "iam", "v1"),
    "compute": ("compute", "COMPUTE", "compute", "compute/v1"),
    "storage": ("storage", "STORAGE", "storage", "storage/v1"),
    "services": ("serviceUsage", "SERVICE_USAGE", "serviceusage", "v1"),
    "quotas": ("cloudQuotas", "CLOUD_QUOTAS", "cloudquotas", "v1"),
}


class _Held(BaseModel):
    #: Absent when none is held.
    permissions: list[str] = []


@dataclass(frozen=True)
class GcpChecker:
    api: Api
    endpoints: Mapping[str, str]

    def held(self, scope: str, permissions: Sequence[str]) -> Mapping[str, bool]:
        if scope.startswith("buckets/"):
            query = urlencode([("permissions", permission) for permission in permissions])
            url = f"{self.endpoints['storage']}b/{scope.removeprefix('buckets/')}/iam/testPermissions?{query}"
            found = set(self.api.read(_Held, url).permissions)
        elif scope.count("/") == 1:
            found = self._test(self._project_url(scope), permissions)
        else:
            return self._held_on_resource(scope, permissions)
        return {permission: permission in found for permission in permissions}

    def checks(
        self, blueprint: Blueprint, stored: Mapping[str, StoredResource]
    ) -> dict[str, Callable[[], Iterable[Finding]]]:
        changes = Changes(blueprint, stored)
        return checks_of(Reader(self.api, self.endpoints, changes.project), changes)

    def _held_on_resource(self, scope: str, permissions: Sequence[str]) -> Mapping[str, bool]:
        """A grant on one subnet or account does not show on its project, so only the resource can say no."""
        try:
            found = self._test(self._resource_url(scope), permissions)
        except CannotTellError:
            return dict.fromkeys(self._test(self._project_url(scope), permissions), True)
        return {permission: permission in found for permission in permissions}

    def _project_url(self, scope: str) -> str:
        return f"{self.endpoints['projects']}projects/{ids.project_of(scope)}:testIamPermissions"

    def _resource_url(self, scope: str) -> str:
        if "/serviceAccounts/" in scope:
            return f"{self.endpoints['iam']}projects/-/serviceAccounts/{scope.rpartition('/')[2]}:testIamPermissions"
        if "/images/family/" in scope:
            raise CannotTellError("an image family has no policy of its own")
        return f"{self.endpoints['compute']}{scope}/testIamPermissions"

    def _test(self, url: str, permissions: Sequence[str]) -> set[str]:
        starts = range(0, len(permissions), _PERMISSIONS_A_CALL)
        batches = (list(permissions[start : start + _PERMISSIONS_A_CALL]) for start in starts)
        return {held for batch in batches for held in self.api.read(_Held, url, {"permissions": batch}).permissions}


def endpoints(config: ConfigReader) -> dict[str, str]:
    domain = config("gcp:universeDomain") or "googleapis.com"
    return {
        service: (
            config(f"gcp:{key}CustomEndpoint")
            or os.environ.get(f"GOOGLE_{variable}_CUSTOM_ENDPOINT")
            or f"https://{host}.{domain}/{path}"
        ).rstrip("/")
        + "/"
        for service, (key, variable, host, path) in _SERVICES.items()
    }


def connect(config: ConfigReader, blueprint: Blueprint, component: pulumi.Resource) -> GcpChecker:
    token = from_provider(lambda: organizations.get_client_config(pulumi.InvokeOptions(parent=component)).access_token)
    if not token:
        raise CannotTellError("the provider gave no token")
    urls = endpoints(config)
    return GcpChecker(Api(token, urls.values()), urls)
