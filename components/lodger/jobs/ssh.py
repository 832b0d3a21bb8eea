"""Reaches a node with `ssh`, sends it the agent in `lodger.node`, and asks that agent."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, cast

from lodger.errors import InputError, near_miss
from lodger.model import clouds
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.agent import GREETING
from lodger.planner.ssh_config import host_names, quoted, render
from lodger.system import programs

#: These override the user's own config. A shared connection would miss a group that setup added.
_UNATTENDED = ("BatchMode=yes", "ClearAllForwardings=yes", "ControlPath=none", "RemoteCommand=none")
#: Each module comes after those that it imports.
_MODULES = (
    "log", "background", "delivery", "wind_up", "jobs", "peers", "commands", "renames", "fuse_relay",
    "write_through", "sas_relay", "rclone", "mounts", "job_mounts", "supervisor", "host", "agent",
)  # fmt: skip
_LOADER = """\
import json, sys
sys.stdin.buffer.readline()
for name, source in json.loads(sys.stdin.buffer.readline().decode()):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
module.serve()
"""
_NO_PYTHON = 86
#: The process gets a name of its own, so that a task's `pkill -f python` spares it.
_LAUNCHER = (
    "for each in /usr/bin/python3 /usr/libexec/platform-python $(command -v python3); do "
    f'[ -x "$each" ] && exec -a "${{each%/*}}/lodger-node" "$each" -ISc "$1"; done; exit {_NO_PYTHON}'
)
REMOTE_COMMAND = shlex.join(["bash", "-c", _LAUNCHER, "lodger", _LOADER])
_SSH_FAILED = 255
#: ssh says these of a fault that waiting does not cure.
_LASTING = ("Host key verification failed", "bad permissions", "Bad owner or permissions", "invalid format")


@cache
def shell_file(name: str) -> str:
    return files("lodger.jobs").joinpath("shell", name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Client:
    record: ClusterRecord
    config_file: Path

    @property
    def command(self) -> list[str]:
        return ["ssh", "-F", str(self.config_file)]

    @property
    def unattended_command(self) -> list[str]:
        return [*self.command, "-T", *(f"-o{option}" for option in _UNATTENDED)]


@contextmanager
def open_client(record: ClusterRecord) -> Iterator[Client]:
    programs.require("ssh")
    if record.iap:
        programs.require(clouds.deployed(record.cloud).PROGRAM)
    # -F turns off the usual files, where a jump host's own settings are. The first value of an option wins.
    usual_files = [Path.home() / ".ssh" / "config", Path("/etc/ssh/ssh_config")]
    rest = ["Host *", *(f"  Include {quoted(str(file))}" for file in usual_files), "  ConnectTimeout 20", ""]
    with TemporaryDirectory(prefix="lodger-") as folder:
        config_file = Path(folder, "ssh_config")
        config_file.write_text("\n".join([render(record), *rest]), encoding="utf-8")
        yield Client(record, config_file)


def find_node(record: ClusterRecord, name: str | None) -> NodeRecord | None:
    """Returns the node of that name, the first of that pool, or with no name the head."""
    if name is None:
        return record.head_node
    exact = (node for node in record.nodes if name in (node.key, *host_names(record, node)))
    first_of_pool = (node for node in record.nodes if node.pool == name)
    return next(exact, None) or next(first_of_pool, None)


def no_such_node(record: ClusterRecord, name: str) -> InputError:
    keys = [node.key for node in record.nodes]
    listed = ", ".join(keys[:12]) + (", ..." if len(keys) > 12 else "")
    return InputError.at(f"'{name}'", f"is not a node.{near_miss(name, keys)} Nodes: {listed or 'none'}.")


class NodeError(Exception):
    """The node could not do what was asked, as with a full disk."""


class UnreachableError(NodeError):
    def __init__(self, reason: str, *, is_permanent: bool = False) -> None:
        super().__init__(reason)
        self.is_permanent = is_permanent


@cache
def _opening() -> bytes:
    folder = files("lodger.node")
    sources = [(f"lodger.node.{name}", folder.joinpath(f"{name}.py").read_text("utf-8")) for name in _MODULES]
    # The first line is for a shell that a start-up file has put in the agent's place.
    return f"exit 1\n{json.dumps([('lodger', ''), ('lodger.node', ''), *sources])}\n".encode()


class Connection:
    def __init__(self, ssh: Sequence[str]) -> None:
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, ssh survives Ctrl-C, and can show how the job ends.
        self._process = subprocess.Popen(
            [*ssh, REMOTE_COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,
        )
        self._stdin, self._stdout = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)

    def open(self) -> None:
        self._send(_opening())
        if any(line.strip() == GREETING.encode() for line in self._stdout):
            return
        status, complaint = self._ending()
        if status == _NO_PYTHON:
            raise UnreachableError("it has no python3. Install that, or use an image that has it.", is_permanent=True)
        if status != _SSH_FAILED and status >= 0:
            hint = "Look in ~/.bashrc there for a line with exec or exit, and guard it with: [ -t 0 ] &&"
            raise UnreachableError(
                f"the login works, but runs no command. {hint} {complaint}".strip(), is_permanent=True
            )
        raise UnreachableError(complaint or "no connection", is_permanent=any(each in complaint for each in _LASTING))

    def ask(self, request: str, **arguments: Any) -> Any:
        """Calls a method of `lodger.node.agent.Agent`."""
        self._send(json.dumps([request, arguments], ensure_ascii=False).encode("utf-8", "surrogateescape") + b"\n")
        line = self._stdout.readline()
        if not line.endswith(b"\n"):
            raise UnreachableError(self._ending()[1] or "the connection broke off")
        answer = json.loads(line.decode("utf-8", "surrogateescape"))
        if "error" in answer:
            raise NodeError(answer["error"])
        return answer["value"]

    def hang_up(self) -> None:
        """Another thread may call this."""
        hang_up(self._process)

    def close(self) -> None:
        with suppress(OSError):
            self._stdin.close()
        self.hang_up()
        self._process.wait()
        self._stdout.close()
        self._complaints.close()

    def _send(self, data: bytes) -> None:
        # When ssh has given up, what it printed says why.
        with suppress(BrokenPipeError):
            self._stdin.write(data)
            self._stdin.flush()

    def _ending(self) -> tuple[int, str]:
        status = self._process.wait()
        self._complaints.seek(0)
        return status, summary(self._complaints.read())


def hang_up(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)


def summary(output: bytes) -> str:
    """Returns the last lines of what ssh or rsync said."""
    lines = [line.strip() for line in output.decode(errors="replace").splitlines()]
    return " ".join([line for line in lines if line and "Permanently added" not in line][-3:])
