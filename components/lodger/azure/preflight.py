"""Reads the caller's effective permissions from Azure Resource Manager, and hands out the live checks."""

import base64
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import pulumi
from pulumi_azure_native import authorization
from pydantic import BaseModel, Field

from lodger.azure import ids
from lodger.azure.live_checks.arm import Arm
from lodger.azure.live_checks.selection import checks_for
from lodger.azure.live_checks.writes import Writes
from lodger.azure.subscription import subscription_in_use
from lodger.plan.blueprint import Blueprint
from lodger.plan.obstacles import Obstacle
from lodger.plan.protocols import ConfigReader
from lodger.plan.roles import Role
from lodger.plan.stored import StoredResource
from lodger.system.http import Api, CannotTellError, from_provider

_HOSTS = {
    "public": ids.PUBLIC,
    "azurecloud": ids.PUBLIC,
    "usgov": ids.GOVERNMENT,
    "usgovernment": ids.GOVERNMENT,
    "azureusgovernment": ids.GOVERNMENT,
    "azureusgovernmentcloud": ids.GOVERNMENT,
    "china": ids.CHINA,
    "azurechinacloud": ids.CHINA,
}


class _Entry(BaseModel):
    actions: list[str] | None = None
    not_actions: list[str] | None = Field(None, alias="notActions")
    condition: str | None = None

    def allows(self, permission: str) -> bool:
        return Role("", tuple(self.actions or ()), tuple(self.not_actions or ())).allows(permission)


class AzureChecker(Arm):
    def held(self, scope: str, permissions: Sequence[str]) -> Mapping[str, bool]:
        entries = self.listed(_Entry, self.url(f"{scope}/providers/Microsoft.Authorization/permissions", "2022-04-01"))
        held = {}
        for permission in permissions:
            allowing = [entry for entry in entries if entry.allows(permission)]
            # Whether a condition holds depends on the request.
            if not allowing or any(not entry.condition for entry in allowing):
                held[permission] = bool(allowing)
        return held

    def checks(
        self, blueprint: Blueprint, stored: Mapping[str, StoredResource]
    ) -> dict[str, Callable[[], Iterable[Obstacle]]]:
        return checks_for(self, Writes.of(blueprint, stored), self.held)


def resource_manager(config: ConfigReader, token: str) -> str:
    """The endpoint of the provider's cloud environment."""
    if host := config("azure-native:metadataHost") or os.environ.get("ARM_METADATA_HOSTNAME"):
        return _from_metadata(host)
    environment = config("azure-native:environment") or os.environ.get("ARM_ENVIRONMENT")
    name = (environment or os.environ.get("AZURE_ENVIRONMENT") or _issuing_cloud(token)).lower()
    if name not in _HOSTS:
        raise CannotTellError(f"Lodger knows no endpoint for the environment '{name}'")
    return f"https://{_HOSTS[name]}"


def _issuing_cloud(token: str) -> str:
    """With no setting the provider follows the az login, and the token's audience tells where that is."""
    try:
        audience = str(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["aud"])
    except (IndexError, KeyError, TypeError, ValueError):
        return "public"
    return "usgovernment" if "usgovcloudapi" in audience else "china" if "chinacloudapi" in audience else "public"


def _from_metadata(host: str) -> str:
    base = f"https://{host.removeprefix('https://').rstrip('/')}"
    answer = Api(None, [base]).call(f"{base}/metadata/endpoints?api-version=2022-09-01")
    endpoint = answer.get("resourceManager") if isinstance(answer, dict) else None
    if not isinstance(endpoint, str):
        raise CannotTellError(f"{host} named no resource manager")
    return endpoint.rstrip("/")


def connect(config: ConfigReader, blueprint: Blueprint, component: pulumi.Resource) -> AzureChecker:
    token = from_provider(lambda: authorization.get_client_token(opts=pulumi.InvokeOptions(parent=component)).token)
    if not token:
        raise CannotTellError("the provider gave no token")
    subscription = subscription_in_use(blueprint.declarations[0].call.existing_id, component)
    if not subscription:
        raise CannotTellError(f"the provider did not name its subscription, so set {ids.SUBSCRIPTION_KEY}")
    endpoint = resource_manager(config, token)
    return AzureChecker(Api(token, [endpoint]), endpoint, subscription)
