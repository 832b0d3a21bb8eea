"""Works on many nodes at once, and stops all of that work on request."""

import resource
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from lodger.remote.client import Client
from lodger.remote.output import Masker
from lodger.remote.record import NodeRecord
from lodger.remote.session import RECEIVER, Outcome, Session
from lodger.remote.ssh_config import route

Item = TypeVar("Item")
Result = TypeVar("Result")

#: A stock sshd starts to drop connections when ten are logging in, and a hop sees those of all nodes.
_LOGINS_THROUGH_A_HOP = 8
_DIRECT_LOGINS = 64
_NOT_STARTED = Outcome(None, stopped=True)


class Fleet:
    def __init__(self, client: Client, masker: Masker | None = None) -> None:
        self.client = client
        self.stopping = threading.Event()
        self._masker = masker or Masker()
        self._sessions: set[Session] = set()
        self._lock = threading.Lock()
        self._routes = {node.name: route(client.record, node) for node in client.record.nodes}
        has_hop = any({"ProxyJump", "ProxyCommand"} & set(options or ()) for options in self._routes.values())
        self._logins = threading.Semaphore(_LOGINS_THROUGH_A_HOP if has_hop else _DIRECT_LOGINS)
        _allow_open_files(256 + 4 * len(self._routes))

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

    def run_script(
        self,
        node: NodeRecord,
        script: str,
        on_line: Callable[[str], None],
        *,
        inside: Sequence[str] = (),
        seconds: float | None = None,
    ) -> Outcome:
        """`inside` is a command that runs its arguments in a container."""
        if self._routes[node.name] is None:
            return Outcome(None, "it has no address")
        command = [*self.client.unattended_command, node.name, shlex.join([*inside, *RECEIVER])]
        with ExitStack() as logging_in, ExitStack() as running:
            logging_in.enter_context(self._logins)
            session = running.enter_context(self._session(command))
            if session is None:
                return _NOT_STARTED
            if seconds is not None:
                limit = threading.Timer(seconds, session.stop)
                running.callback(limit.cancel)
                limit.start()
            # A login shell would replace the PATH that an image sets.
            return session.run_script(script, login=not inside, on_start=logging_in.close, on_line=on_line)

    def run_local(self, command: Sequence[str]) -> Outcome:
        """For a command, like rsync, that logs in to one node."""
        with self._logins, self._session(command) as session:
            return session.wait() if session else _NOT_STARTED

    def stop(self) -> None:
        with self._lock:
            self.stopping.set()
            for session in self._sessions:
                session.stop()

    @contextmanager
    def _session(self, command: Sequence[str]) -> Iterator[Session | None]:
        with self._lock:
            session = None if self.stopping.is_set() else Session(command, self._masker)
            self._sessions.update([session] if session else [])
        try:
            yield session
        finally:
            if session:
                with self._lock:
                    self._sessions.remove(session)
                session.close()


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
