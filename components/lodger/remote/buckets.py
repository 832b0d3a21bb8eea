"""Gives each of a job's buckets what its nodes need to sign in: keys from the environment, or a new SAS."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import parse_qs

from lodger.plan.protocols import SasMaker
from lodger.remote.copies import node_path
from lodger.spec.models import ClusterSpec
from lodger.spec.values import seconds_in
from lodger.task.mounts import OPTIONAL_KEYS, MountError, PlannedMount, set_flag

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


@dataclass
class BucketAccess:
    spec: ClusterSpec
    environment: Mapping[str, str] = field(repr=False)
    identity: str | None
    #: What to mask in the logs.
    secrets: list[str] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)
    _made: dict[tuple[str, bool], tuple[str, str]] = field(default_factory=dict, repr=False)

    def settings(self, mount: PlannedMount, *, for_container: bool) -> dict[str, Any]:
        """As `lodger.node.mounts` takes them."""
        bucket, storage = mount.bucket, mount.storage
        endpoint = self.spec.buckets.endpoints.get(bucket.store)
        keys, expires = keys_for(mount, self.environment), None
        if mount.sign_in == "sas" and storage.make_sas:
            keys["sas"], expires = self._sas(mount, storage.make_sas, endpoint)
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
            "expires": expires,
            "create": shlex.join(storage.create_command(bucket, self.spec)),
            "advice": mount.doubt or advice,
            "for_container": for_container,
        }

    def _sas(self, mount: PlannedMount, make_sas: SasMaker, endpoint: str | None) -> tuple[str, str]:
        key = (mount.bucket.root_url, mount.settings.writes)
        if key not in self._made:
            expires = datetime.now(UTC) + timedelta(seconds=seconds_in(self.spec.buckets.sas_duration))
            is_https = not (endpoint or "").startswith("http:")
            sas = make_sas(mount.bucket, expires, writes=mount.settings.writes, https_only=is_https)
            self._made[key] = sas, f"{expires:%Y-%m-%d %H:%M} UTC"
            self.notes.append(
                f"the SAS for {mount.bucket.root_url} ends at {self._made[key][1]}, and the job's access with it. "
                "For a longer job, raise buckets.sas_duration."
            )
        return self._made[key]
