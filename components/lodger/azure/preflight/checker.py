"""Reads the caller's effective permissions from Azure Resource Manager, and chooses the live checks."""

import base64
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Generic, TypeVar

import pulumi
from pulumi_azure_native import authorization
from pydantic import BaseModel, Field

from lodger.azure import ids
from lodger.azure.ids import default_subscription
from lodger.azure.preflight import checks as images
from lodger.azure.preflight import quota
from lodger.azure.preflight.arm import Arm, Found
from lodger.azure.preflight.changes import Writes
from lodger.azure.preflight.validation import validate
from lodger.errors import Finding
from lodger.model.blueprint import Blueprint
from lodger.model.clouds import ConfigReader
from lodger.model.permissions import Role
from lodger.model.stored import StoredResource
from lodger.system.http import Api, CannotTellError, from_provider


def subscription_in_use(found_group_id: object, component: pulumi.Resource | None = None) -> str | None:
    """A group that was looked up tells for free. None when nothing tells."""
    if isinstance(found_group_id, str):
        return ids.subscription_of(found_group_id)
    # The provider fetches a Microsoft Graph token before it answers, and a tenant may refuse that.
    with suppress(Exception):  # The SDK raises no narrower type.
        return authorization.get_client_config(pulumi.InvokeOptions(parent=component)).subscription_id
    has_own_provider = component is not None and component.get_provider("azure-native::") is not None
    return None if has_own_provider else pulumi.runtime.get_config(ids.SUBSCRIPTION_KEY) or default_subscription()


T = TypeVar("T")


class _Once(Generic[T]):
    """Asks the cloud once, however many threads want the answer."""

    def __init__(self, ask: Callable[[], T]) -> None:
        self._ask, self._lock = ask, Lock()
        self._answer: T | CannotTellError | None = None

    def __call__(self) -> T:
        with self._lock:
            if self._answer is None:
                try:
                    self._answer = self._ask()
                except CannotTellError as reason:
                    self._answer = reason
        if isinstance(self._answer, CannotTellError):
            raise self._answer
        return self._answer

    def or_else(self, default: T) -> T:
        with suppress(CannotTellError):
            return self()
        return default


def checks_for(arm: Arm, writes: Writes, held: images.Held) -> dict[str, Callable[[], Iterable[Finding]]]:
    reads = {what: _Once(check) for what, check in _reads(arm, writes, held).items()}

    def validation() -> list[Finding]:
        # A read that sees the same cause knows more about it.
        found = validate(arm, writes, held)
        seen = {cause for read in reads.values() for cause in read.or_else({})}
        return [obstacle for cause, obstacle in found.items() if cause not in seen]

    def obstacles(read: _Once[Found]) -> Iterable[Finding]:
        return read().values()

    first = {"what Azure's validation says": validation} if writes.declarations else {}
    return {**first, **{what: partial(obstacles, read) for what, read in reads.items()}}


def _reads(arm: Arm, writes: Writes, held: images.Held) -> dict[str, Callable[[], Found]]:
    reads: dict[str, Callable[[], Found]] = {}
    listed = _Once(partial(quota.read_sizes, arm, writes.plan.region))
    if writes.vms or writes.with_new_disks:
        reads["the sizes on sale"] = lambda: quota.check_sizes(writes, listed())
        reads["the compute quota"] = lambda: quota.check_compute_quota(arm, writes, listed.or_else({}))
    if quota.new_addresses(writes):
        reads["the address quota"] = partial(quota.check_address_quota, arm, writes)
    for image in filter(images.is_readable, images.images_of(writes)):
        reads[f"the image {image}"] = partial(images.check_image, arm, writes, image)
    if writes.declarations:
        reads["the resource providers"] = partial(images.check_providers, arm, writes, held)
    if writes.pools_from_image and writes.plan.spec.azure.encryption_at_host:
        reads["the feature EncryptionAtHost"] = partial(images.check_encryption_at_host, arm, writes)
    return {**reads, "the locks": partial(images.check_locks, arm, writes)}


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
    ) -> dict[str, Callable[[], Iterable[Finding]]]:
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
