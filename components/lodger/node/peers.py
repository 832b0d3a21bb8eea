"""Keeps a job's nodes in step, and tells each when to stop. The first node relays between the others."""

import json
import os
import select
from contextlib import suppress
from typing import Optional

from lodger.node.jobs import CANCELLED, LOST, Result
from lodger.node.links import Links
from lodger.node.wind_up import cause_in

_REACHED = "reached"


class Peers:
    def __init__(self, links: Links, cancel_pipe: int, *, is_first: bool) -> None:
        #: Why the job cannot succeed, once any node knows.
        self.verdict: Optional[Result] = None
        #: Whether the running command must stop. Otherwise a node finishes its stage.
        self.interrupted = False
        self._links, self._cancel_pipe, self._is_first = links, cancel_pipe, is_first
        self._names = {link.fileno(): name for name, link in links.items()}
        self._unread = dict.fromkeys(links, b"")
        self._arrivals = 0
        self._poll = select.poll()
        for descriptor in (cancel_pipe, *self._names):
            self._poll.register(descriptor, select.POLLIN)

    def stop(self, result: Result, *, interrupt: bool) -> None:
        if self.verdict is None or (interrupt and not self.interrupted):
            self.verdict = self.verdict or result
            self.interrupted = interrupt
            self._tell([self.verdict, interrupt])

    def finish_stage(self) -> None:
        """Returns when all nodes have finished the stage, or when there is a verdict."""
        if not self._is_first:
            self._tell(_REACHED)
        while self.verdict is None and self._arrivals < len(self._links):
            self.wait(60)
        self._arrivals = 0
        if self._is_first and self.verdict is None:
            self._tell(_REACHED)

    def wait(self, seconds: float, stream: Optional[int] = None) -> bool:
        """Waits for news from a node, a cancellation, or `stream`. Returns whether `stream` can be read."""
        if stream is not None:
            self._poll.register(stream, select.POLLIN)
        ready = [descriptor for descriptor, _ in self._poll.poll(seconds * 1000)]
        if stream is not None:
            self._poll.unregister(stream)
        for descriptor in ready:
            if descriptor == self._cancel_pipe:
                self.stop(Result(CANCELLED, ended_by=cause_in(os.read(descriptor, 4096))), interrupt=True)
            elif descriptor != stream:
                self._hear(self._names[descriptor])
        return stream in ready

    def _hear(self, name: str) -> None:
        chunk = b""
        with suppress(OSError):
            chunk = self._links[name].recv(65536)
        if not chunk:
            self._poll.unregister(self._links[name])
            # After a verdict, each node leaves when it is ready.
            if self.verdict is None:
                self.stop(Result(LOST, reason=f"{name}: went away, or could no longer be reached"), interrupt=True)
        *lines, self._unread[name] = (self._unread[name] + chunk).split(b"\n")
        for message in map(json.loads, lines):
            if message == _REACHED:
                self._arrivals += 1
            else:
                self.stop(Result(*message[0]), interrupt=message[1])

    def _tell(self, message: object) -> None:
        for link in self._links.values():
            with suppress(OSError):
                link.sendall(json.dumps(message).encode() + b"\n")
