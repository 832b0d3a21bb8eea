"""Gives each of a job's buckets what its nodes need to sign in: keys from the environment, or a new SAS."""

import hashlib
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs

from lodger.errors import LodgerError
from lodger.remote.copies import node_path
from lodger.spec.buckets import Bucket
from lodger.spec.models import ClusterSpec
from lodger.spec.values import seconds_in
from lodger.task.mounts import OPTIONAL_KEYS, MountError, PlannedMount, set_flag, storage_of

_ADVICE = {
    "identity": "Check that pulumi up has attached the identity, and that its lines in admin_commands were run. "
    "A new grant can take some minutes.",
    "keys": "Check the keys in your environment, and what they may do.",
    "sas": "Check that the account allows Shared Key access, and that its firewall admits the nodes.",
    "none": "The nodes did not sign in, and the bucket is not public.",
}


def keys_for(mount: PlannedMount, environment: Mapping[str, str]) -> dict[str, str]:
    """Raises a `MountError` if one is missing or cannot be used."""
    names = mount.storage.key_variables(mount.bucket) if mount.sign_in == "keys" else {}
    keys = {option: environment[name].strip() for option, name in names.items() if environment.get(name, "").strip()}
    if unset := [name for option, name in names.items() if option not in (*keys, *OPTIONAL_KEYS)]:
        raise MountError(f"needs keys that are not set here. Run: export {' '.join(f'{name}=...' for name in unset)}")
    try:
        options = mount.storage.rclone_options(mount.bucket, mount.sign_in, None, keys)
    except ValueError as error:
        raise MountError(str(error)) from None
    if not all(value.isprintable() for value in options.values()):
        raise MountError(f"{' or '.join(names.values())} holds a line break. Export it again.")
    return keys


@dataclass(frozen=True)
class Sas:
    token: str = field(repr=False)
    #: What a node stores, and a later command needs to renew it.
    facts: Mapping[str, Any]

    @staticmethod
    def time_of(facts: Mapping[str, Any]) -> str:
        return f"{datetime.fromtimestamp(facts['ends'], UTC):%Y-%m-%d %H:%M} UTC"


def make_sas(bucket: Bucket, ends: int, seconds: int, *, writes: bool, https_only: bool) -> Sas:
    """`seconds` is its lifetime."""
    sign = storage_of(bucket).make_sas
    if sign is None:
        raise LodgerError(f"{bucket.root_url} takes no SAS.")
    token = sign(bucket, datetime.fromtimestamp(ends, UTC), writes=writes, https_only=https_only)
    digest = hashlib.sha256(token.encode()).hexdigest()
    return Sas(token, {"ends": ends, "seconds": seconds, "https_only": https_only, "digest": digest})


def lifetime_of(token: str) -> dict[str, int] | None:
    """The facts of a SAS that the user made. One that names a stored policy may not say when it ends."""
    try:
        end = datetime.fromisoformat(parse_qs(token.lstrip("?"))["se"][0])
    except (KeyError, ValueError):
        return None
    ends = int(end.replace(tzinfo=end.tzinfo or UTC).timestamp())
    return {"ends": ends, "seconds": ends - int(time.time())}


@dataclass
class BucketAccess:
    spec: ClusterSpec
    environment: Mapping[str, str] = field(repr=False)
    identity: str | None
    #: What to mask in the logs.
    secrets: list[str] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)
    _made: dict[tuple[str, bool], Sas] = field(default_factory=dict, repr=False)

    def settings(self, mount: PlannedMount, *, for_container: bool) -> dict[str, Any]:
        """As `lodger.node.mounts` takes them."""
        bucket, storage = mount.bucket, mount.storage
        endpoint = self.spec.buckets.endpoints.get(bucket.store)
        sas = self._sas(mount, endpoint) if mount.sign_in == "sas" else None
        keys = {"sas": sas.token} if sas else keys_for(mount, self.environment)
        self.secrets += [*keys.values(), *parse_qs(keys.get("sas", "")).get("sig", ())]
        advice = _ADVICE[mount.sign_in]
        if mount.sign_in == "identity" and storage.make_sas:
            advice += f" To use a SAS instead, pass {set_flag(mount.key, 'sign_in', 'sas')}"
        values = {**keys, **({"identity": self.identity} if self.identity else {})}
        return {
            "target": node_path(mount.target),
            "url": bucket.url,
            "name": bucket.name,
            "path": bucket.path,
            "mode": mount.settings.mode,
            "writes": mount.settings.writes,
            "rclone": storage.rclone_options(bucket, mount.sign_in, endpoint, values),
            "sas": sas.facts if sas else lifetime_of(keys.get("sas", "")),
            "has_secret": bool(keys),
            "create": shlex.join(storage.create_command(bucket, self.spec)),
            "advice": mount.doubt or advice,
            "for_container": for_container,
        }

    def _sas(self, mount: PlannedMount, endpoint: str | None) -> Sas:
        bucket, writes = mount.bucket, mount.settings.writes
        if (bucket.root_url, writes) not in self._made:
            seconds, is_https = seconds_in(self.spec.buckets.sas_duration), not (endpoint or "").startswith("http:")
            sas = make_sas(bucket, int(time.time()) + seconds, seconds, writes=writes, https_only=is_https)
            self._made[bucket.root_url, writes] = sas
            if mount.settings.mode == "mount":
                self.notes.append(
                    f"the SAS for {bucket.root_url} ends at {Sas.time_of(sas.facts)}. Any lodger command that "
                    "reaches the nodes renews it. Without one, the job is cancelled shortly before."
                )
        return self._made[bucket.root_url, writes]
