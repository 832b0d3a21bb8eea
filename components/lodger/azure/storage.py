"""Blob containers: the roles that open them, and rclone's settings for them."""

from collections.abc import Mapping

from lodger.azure.roles import role_id
from lodger.azure.sas import make_sas as make_sas
from lodger.azure.scopes import UrlScope
from lodger.spec.buckets import Bucket, SignIn
from lodger.spec.models import Cloud, ClusterSpec, Grant

CLOUD: Cloud = "azure"
READER, WRITER = "Storage Blob Data Reader", "Storage Blob Data Contributor"
_WRITERS = (WRITER, "Storage Blob Data Owner")


def missing_setting(bucket: Bucket, spec: ClusterSpec) -> str | None:
    if bucket.account is None:
        return f"the container {bucket.name} has no storage account. Pass --set buckets.storage_account=NAME"
    return None


def key_variables(bucket: Bucket) -> dict[str, str]:
    return {"sas": "AZURE_STORAGE_SAS_TOKEN"}


def rclone_options(bucket: Bucket, sign_in: SignIn, endpoint: str | None, values: Mapping[str, str]) -> dict[str, str]:
    options, address = {"type": "azureblob", "no_check_container": "true"}, endpoint or str(bucket.endpoint)
    if "sas" in values:
        return {**options, "sas_url": f"{address}/{bucket.name}?{values['sas'].lstrip('?')}"}
    options |= {"account": str(bucket.account), "endpoint": address}
    if sign_in != "identity":
        return options
    # A policy may have given the VM further identities.
    return {**options, "use_msi": "true", **({"msi_mi_res_id": values["identity"]} if "identity" in values else {})}


def create_command(bucket: Bucket, spec: ClusterSpec) -> list[str]:
    return ["az", "storage", "container", "create", "--account-name", str(bucket.account), "--name", bucket.name]


def narrowest_grant(bucket: Bucket, *, writes: bool) -> Grant | None:
    return Grant(role=WRITER if writes else READER, scope=bucket.root_url)


def allows(grant: Grant, bucket: Bucket, *, writes: bool) -> bool:
    """A group or a subscription is taken to hold the account."""
    if role_id(grant.role) not in map(role_id, _WRITERS if writes else (READER, *_WRITERS)):
        return False
    written = grant.scope if isinstance(grant.scope, str) else ""
    own, given = UrlScope.parse(bucket.root_url), UrlScope.parse(written)
    path = (given.path if given else written.lower().partition("/providers/")[2]).lower().rstrip("/")
    return own is not None and (not path or f"{own.path.lower()}/".startswith(f"{path}/"))
