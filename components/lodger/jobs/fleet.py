"""Works on many nodes at once, over one login to each, and stops all of that work on request."""

import logging
import resource
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from lodger.jobs.buckets import MountCare
from lodger.jobs.ssh import Client, Connection, UnreachableError, hang_up, open_client, summary
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.planner.ssh_config import route

Item = TypeVar("Item")
Result = TypeVar("Result")

#: A stock sshd starts to drop connections when ten are logging in, and a hop sees those of all nodes.
_LOGINS_THROUGH_A_HOP = 8
_DIRECT_LOGINS = 64
_SECONDS_TO_ANSWER = 90


class Fleet:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.stopping = threading.Event()
        self.mount_care = MountCare(logging.getLogger(__name__).warning)
        self._connections: dict[str, Connection] = {}
        self._hang_ups: set[Callable[[], None]] = set()
        # A signal handler may call `stop` in a thread that holds it.
        self._lock = threading.RLock()
        self._routes = {node.name: route(client.record, node) for node in client.record.nodes}
        has_hop = any({"ProxyJump", "ProxyCommand"} & set(options or ()) for options in self._routes.values())
        self._logins = threading.Semaphore(_LOGINS_THROUGH_A_HOP if has_hop else _DIRECT_LOGINS)
        _allow_open_files(256 + 5 * len(self._routes))

    def each(self, items: Sequence[Item], work: Callable[[Item], Result]) -> list[Result]:
        """Does the work for all items at once. Ctrl-C or an error stops it, and is raised when it has stopped."""
        with ThreadPoolExecutor(max(1, len(items))) as threads:
            try:
                futures = [threads.submit(work, item) for item in items]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self.stop()
                raise
        return [future.result() for future in futures]

    def ask(self, node: NodeRecord, request: str, seconds: float | None = _SECONDS_TO_ANSWER, /, **facts: Any) -> Any:
        """Asks the node's agent, after logging in if need be. Only one thread at a time may ask a node."""
        self.tend_mounts(node)
        return self._ask(node, request, seconds, **facts)

    def tend_mounts(self, node: NodeRecord) -> None:
        self.mount_care.visit(node.key, partial(self._ask, node))

    def _ask(self, node: NodeRecord, request: str, seconds: float | None = _SECONDS_TO_ANSWER, /, **facts: Any) -> Any:
        try:
            connection = self._connections.get(node.name) or self._log_in(node)
            with self._limited(connection.hang_up, seconds):
                return connection.ask(request, **facts)
        except UnreachableError:
            if broken := self._connections.pop(node.name, None):
                broken.close()
            raise

    def run_local(self, command: Sequence[str]) -> str | None:
        """Runs a command, like rsync, that logs in to one node, and returns how it failed."""
        pipe = subprocess.PIPE
        with (
            self._logins,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True) as run,
            self._limited(partial(hang_up, run), None),
        ):
            output = run.communicate()[0]
        return f"exit status {run.returncode}: {summary(output)}" if run.returncode else None

    def stop(self) -> None:
        with self._lock:
            self.stopping.set()
            for end in self._hang_ups:
                end()

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _log_in(self, node: NodeRecord) -> Connection:
        if self._routes[node.name] is None:
            raise UnreachableError("it has no address")
        with self._logins:
            connection = self._connections[node.name] = Connection([*self.client.unattended_command, node.name])
            with self._limited(connection.hang_up, _SECONDS_TO_ANSWER):
                connection.open()
        return connection

    @contextmanager
    def _limited(self, end: Callable[[], None], seconds: float | None) -> Iterator[None]:
        """Calls `end` when the fleet stops, or when the time is up."""
        timer = threading.Timer(seconds or 0, end)
        with self._lock:
            self._hang_ups.add(end)
            if self.stopping.is_set():
                end()
        try:
            if seconds is not None:
                timer.start()
            yield
        except UnreachableError:
            if timer.finished.is_set():
                raise UnreachableError("it took too long") from None
            raise
        finally:
            timer.cancel()
            with self._lock:
                self._hang_ups.remove(end)


@contextmanager
def open_fleet(record: ClusterRecord) -> Iterator[Fleet]:
    with open_client(record) as client, closing(Fleet(client)) as fleet:
        yield fleet


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
