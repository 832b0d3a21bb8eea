"""Looks after the mounts of each node that a command reaches: the node restores them, and gets a new SAS."""

import hmac
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from lodger.errors import LodgerError
from lodger.remote.buckets import Sas, make_sas
from lodger.remote.connection import NodeError, UnreachableError
from lodger.spec.buckets import Bucket, Buckets
from lodger.spec.values import seconds_in

#: Asks one node's agent.
Ask = Callable[..., Any]

#: A SAS is renewed once it is this old, or has used a tenth of its time.
_SECONDS_UNTIL_RENEWAL = 3600
#: For a command that stays attached.
_SECONDS_BETWEEN_VISITS = 600


class MountCare:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._next_visit: dict[str, float] = {}
        #: By the digest of the SAS that they replace. All nodes of a job have the same one.
        self._successors: dict[tuple[str, str], Sas | None] = {}
        self._next_try: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    @property
    def has_renewed(self) -> bool:
        return any(self._successors.values())

    def visit(self, node: str, ask: Ask) -> None:
        """Does nothing soon after the last visit. Only a broken connection fails the command."""
        if time.time() < self._next_visit.get(node, 0):
            return
        found = self._attempt(node, "its mounts could not be checked", lambda: ask("tend_mounts"))
        self._next_visit[node] = time.time() + _SECONDS_BETWEEN_VISITS
        for warning in found["warnings"] if found else ():
            self._warn(f"{node}: {warning}")
        for mount in found["with_sas"] if found else ():
            self._renew(node, ask, mount)

    def _renew(self, node: str, ask: Ask, mount: Mapping[str, Any]) -> None:
        # The node's word is no reason to hand out more than the default.
        seconds = min(mount["sas"]["seconds"], seconds_in(Buckets().sas_duration))
        age = min(_SECONDS_UNTIL_RENEWAL, seconds / 10)
        self._next_visit[node] = min(self._next_visit[node], time.time() + age)
        if mount["sas"]["ends"] - time.time() < seconds - age and (new := self._successor(mount, seconds)):
            failure = f"the SAS for {mount['url']} was not renewed"
            self._attempt(node, failure, lambda: ask("renew_sas", mount_id=mount["id"], token=new.token, sas=new.facts))

    def _successor(self, mount: Mapping[str, Any], seconds: int) -> Sas | None:
        key = mount["sas"]["digest"], mount["url"]
        with self._lock:
            # A command that stays attached tries again after a failure.
            if self._successors.get(key) is None and time.time() >= self._next_try.get(key, 0):
                self._successors[key] = None
                try:
                    self._successors[key] = _next_sas(mount, seconds)
                except LodgerError as error:
                    self._next_try[key] = time.time() + _SECONDS_UNTIL_RENEWAL
                    self._warn(
                        f"the SAS for {mount['url']} was not renewed, so the jobs that use it are cancelled before "
                        f"{Sas.time_of(mount['sas'])}. {error}"
                    )
            return self._successors[key]

    def _attempt(self, node: str, failure: str, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except UnreachableError:
            raise
        except NodeError as error:
            self._warn(f"{node}: {failure}: {error}")
            return None


def _next_sas(mount: Mapping[str, Any], seconds: int) -> Sas:
    """Signs the old SAS again first, so that a node gets no access that it was never given, or that was revoked."""
    bucket, old = Bucket.parse(mount["url"]), mount["sas"]
    rights = {"writes": bool(mount["writes"]), "https_only": bool(old["https_only"])}
    again = bucket and make_sas(bucket, old["ends"], seconds, **rights)
    if not bucket or not again or not hmac.compare_digest(again.facts["digest"], old["digest"]):
        raise LodgerError(
            "az no longer signs as it did, as after a change of the account's key. To send a new SAS, run the task "
            "again with --set task.run=true --skip-setup."
        )
    return make_sas(bucket, int(time.time()) + seconds, seconds, **rights)
