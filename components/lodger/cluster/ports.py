"""Finds a port that cannot exist in any setting that holds an address. `ports` itself is checked as it is read."""

import re
from collections.abc import Iterator

from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath
from lodger.spec.models import ClusterSpec

_HOST_AND_PORT = re.compile(r"(?:\[[^\]]*\]|[^:]*):(-?\d+)")
_URL = re.compile(r"[\w+.-]+://([^/]*)")


def check(spec: ClusterSpec, findings: Findings) -> None:
    for path, address in _addresses(spec):
        found = _HOST_AND_PORT.fullmatch(address.rpartition("@")[2])
        if found and not (len(found[1]) < 10 and 1 <= int(found[1]) <= 65535):
            findings.error(path, f"{found[1][:20]} is not a port. Use one from 1 to 65535.")


def _addresses(spec: ClusterSpec) -> Iterator[tuple[KeyPath, str]]:
    """Each as [user@]host[:port]."""
    yield from ((("ssh", "jump_host"), hop) for hop in (spec.ssh.jump_host or "").split(","))
    urls: dict[KeyPath, str | None] = {("mirrors", key): url for key, url in spec.mirrors}
    urls |= {("buckets", "endpoints", store): url for store, url in spec.buckets.endpoints.items()}
    tasks = [(("task",), spec.task), *((("pools", name, "task"), pool.task) for name, pool in spec.pools.items())]
    for path, task in tasks:
        urls[*path, "workdir"] = task.workdir
        # Without a slash, what follows the colon is the image's tag.
        registry, slash, _ = (task.docker.image or "").partition("/")
        if slash:
            yield (*path, "docker", "image"), registry
    yield from ((where, found[1]) for where, url in urls.items() if (found := _URL.match(url or "")))
