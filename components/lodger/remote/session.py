"""One script, or one copy, on one node. Closing a session's stdin stops whatever it runs."""

import os
import secrets
import shlex
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import IO, cast

from lodger.remote.output import Masker, lines_of

#: The only part of a script that is on a command line. A text that was cut short is not run.
RECEIVER = ("bash", "-c", 'IFS= read -rd "" text && eval "$text"')
#: Longer than supervise.sh takes to get from SIGTERM to SIGKILL.
_SECONDS_TO_STOP = 20


@dataclass(frozen=True)
class Outcome:
    #: None when the script's end was not seen.
    status: int | None
    #: What ssh or rsync said.
    complaint: str = ""
    #: Whether Lodger cut it short.
    stopped: bool = False

    def __str__(self) -> str:
        ending = "no connection" if self.status is None else f"exit status {self.status}"
        return f"{ending}: {self.complaint}" if self.complaint else ending


@cache
def shell_file(name: str) -> str:
    return files("lodger.remote").joinpath(name).read_text(encoding="utf-8")


class Session:
    def __init__(self, command: Sequence[str], masker: Masker) -> None:
        # In a session of its own, ssh survives Ctrl-C for long enough to see the remote command stop.
        self._process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._stdin, self._stdout = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._masker = masker
        self._started = self._stopped = False
        self._last_resort = threading.Timer(_SECONDS_TO_STOP, self._hang_up)
        self._last_resort.daemon = True

    def run_script(
        self, script: str, *, login: bool, on_start: Callable[[], None], on_line: Callable[[str], None]
    ) -> Outcome:
        """For a command that ends in `RECEIVER`."""
        mark = secrets.token_hex(16)
        shell = "bash --login" if login else "bash"
        self._send(f"mark={mark} shell=({shell}) script={shlex.quote(script)}\n{shell_file('supervise.sh')}\0")
        complaints: deque[str] = deque(maxlen=3)
        for line in lines_of(self._stdout, self._masker):
            before, marked, event = line.partition(mark.encode())
            if before or not marked:
                (on_line if self._started else complaints.append)(self._masker.mask(before))
            if event == b" started":
                self._started = True
                on_start()
            elif marked:
                return Outcome(int(event.split()[-1]), stopped=self._stopped)
        return Outcome(None, "it broke off" if self._started else _summary(complaints), self._stopped)

    def wait(self) -> Outcome:
        """For any other command."""
        complaints = deque(map(self._masker.mask, lines_of(self._stdout, self._masker)), maxlen=3)
        status = self._process.wait()
        return Outcome(status, _summary(complaints) if status else "", self._stopped)

    def stop(self) -> None:
        """May be called from another thread. `run_script` returns once the node has ended the script."""
        if self._stopped:
            return
        self._stopped = True
        if self._started:
            self._stdin.close()
            self._last_resort.start()
        else:
            self._hang_up()

    def close(self) -> None:
        self._last_resort.cancel()
        self._stdin.close()
        self._hang_up()
        self._stdout.close()
        self._process.wait()

    def _send(self, text: str) -> None:
        rest = os.fsencode(text)
        # When ssh has given up, its output says why.
        with suppress(BrokenPipeError):
            while rest:
                rest = rest[self._stdin.write(rest) :]

    def _hang_up(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGTERM)


def _summary(lines: Sequence[str]) -> str:
    return " ".join(line.strip() for line in lines if line.strip() and "Permanently added" not in line)
