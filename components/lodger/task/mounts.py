"""A task's buckets, and how the nodes sign in to each."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from lodger.azure import storage as azure_storage
from lodger.gcp import storage as gcp_storage
from lodger.spec.buckets import URL_FORMS, Bucket, SignIn, Store
from lodger.spec.models import ClusterSpec, Grant
from lodger.spec.task import Mount
from lodger.task import s3
from lodger.task.merging import merged_tasks
from lodger.task.variables import Variables, fill_in, names_in


class Storage(Protocol):
    @property
    def CLOUD(self) -> str | None:
        """The cloud whose identities it knows."""

    def key_variables(self, bucket: Bucket) -> dict[str, str]:
        """The variables that hold its keys, by their name in the `values` of `rclone_options`."""

    def rclone_options(
        self, bucket: Bucket, sign_in: SignIn, endpoint: str | None, values: Mapping[str, str]
    ) -> dict[str, str]: ...
    def create_command(self, bucket: Bucket, spec: ClusterSpec) -> list[str]: ...
    def narrowest_grant(self, bucket: Bucket, *, writes: bool) -> Grant | None: ...
    def allows(self, grant: Grant, bucket: Bucket, *, writes: bool) -> bool: ...


STORAGES: dict[Store, Storage] = {"azure": azure_storage, "gs": gcp_storage, "r2": s3, "s3": s3}
#: Keys that only temporary credentials have.
OPTIONAL_KEYS = ("session_token",)


class MountError(Exception):
    """The mount cannot be made. The message says why, and how to fix it."""


@dataclass(frozen=True)
class PlannedMount:
    #: As the config has it, which may differ from `target` by a variable.
    key: str
    target: str
    settings: Mount
    bucket: Bucket
    sign_in: SignIn
    #: Why that way of signing in will probably fail, and what to do.
    doubt: str | None

    @property
    def storage(self) -> Storage:
        return STORAGES[self.bucket.store]

    @property
    def is_hopeless(self) -> bool:
        """A bucket may turn out to be public, but hardly for writing."""
        return self.doubt is not None and self.sign_in == "none" and self.settings.writes


def set_flag(key: str, setting: str, value: str) -> str:
    """The flag that changes one setting of a mount."""
    if set(key) & set(".=["):
        return "--set " + shlex.quote(f"task.mounts={{{json.dumps(key)}: {{{setting}: {value}}}}}")
    return "--set " + shlex.quote(f"task.mounts.{key}.{setting}={value}")


def plan_mount(spec: ClusterSpec, key: str, mount: Mount, variables: Variables) -> PlannedMount:
    if mount.source is None:
        raise MountError(f"names no bucket. Pass {set_flag(key, 'source', 'URL')}")
    source, target = fill_in(mount.source, variables), fill_in(key, variables)
    if unset := names_in(f"{source} {target}"):
        raise MountError(f"depends on ${unset[0]}, which has no value yet. Pass --set task.envs.{unset[0]}=VALUE")
    bucket = Bucket.parse(source, spec.buckets.storage_account)
    if bucket is None:
        raise MountError(f"'{source.partition('?')[0]}' is not a bucket that Lodger can mount. Write {URL_FORMS}.")
    if bucket.store == "azure" and bucket.account is None:
        raise MountError(f"the container {bucket.name} has no storage account. Pass --set buckets.storage_account=NAME")
    if bucket.store == "r2" and "r2" not in spec.buckets.endpoints:
        raise MountError("R2 has an address for each account. Pass --set buckets.endpoints.r2=URL")
    return PlannedMount(key, target, mount, bucket, *_sign_in(spec, mount, bucket))


def planned_mounts(spec: ClusterSpec) -> list[PlannedMount]:
    """Those of all the task's pools that can be worked out from the config alone."""
    mounts = []
    for merged in merged_tasks(spec):
        for key, mount in merged.task.mounts.items():
            try:
                mounts.append(plan_mount(spec, key, mount, merged.known_variables))
            except MountError:
                continue
    return mounts


def required_keys(bucket: Bucket) -> str:
    """Their variables, for a message."""
    variables = STORAGES[bucket.store].key_variables(bucket)
    return " and ".join(name for option, name in variables.items() if option not in OPTIONAL_KEYS)


def is_granted(spec: ClusterSpec, bucket: Bucket, *, writes: bool) -> bool:
    grants = spec.identity.grants if spec.identity else ()
    return any(STORAGES[bucket.store].allows(grant, bucket, writes=writes) for grant in grants)


def _sign_in(spec: ClusterSpec, mount: Mount, bucket: Bucket) -> tuple[SignIn, str | None]:
    storage = STORAGES[bucket.store]
    is_own_cloud = spec.cloud == storage.CLOUD
    identity = spec.identity if is_own_cloud else None
    # What an existing identity may do is not in the config.
    is_allowed = identity is not None and (
        identity.existing is not None or is_granted(spec, bucket, writes=mount.writes)
    )
    grant = storage.narrowest_grant(bucket, writes=mount.writes) if is_own_cloud else None
    add_grant = grant and f"Add {{role: {grant.role}, scope: '{grant.scope}'}} to identity.grants, as lodger init does."
    if mount.sign_in == "sas" and bucket.store != "azure":
        raise MountError("sign_in: sas is for Azure containers. Remove it.")
    if mount.sign_in == "identity" and identity is None:
        raise MountError(f"the nodes have no identity that {bucket.root_url} knows. {add_grant or 'Remove sign_in.'}")
    if mount.sign_in not in ("auto", "identity"):
        return mount.sign_in, None
    if mount.sign_in == "auto" and bucket.store in spec.buckets.keys:
        return "keys", None
    if is_allowed:
        return "identity", None
    if mount.sign_in == "auto" and bucket.store == "azure":
        return "sas", None
    if identity is not None:
        return "identity", f"no grant lets the nodes {'write to' if mount.writes else 'read'} {bucket.url}. {add_grant}"
    fix = add_grant or f"Add {bucket.store} to buckets.keys, and export {required_keys(bucket)} before lodger run."
    public = ("read_only: true and " if mount.writes else "") + "sign_in: none"
    return "none", f"the nodes have no way to sign in to {bucket.url}. {fix} If it is public, set {public}."
