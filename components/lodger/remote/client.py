"""The `ssh` command lines that reach a cluster's nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from lodger import clouds
from lodger.cluster.ssh_config import host_names, quoted, render
from lodger.errors import InputError, near_miss
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.system import programs

#: Overrides what a user's own config may hold for logins. A shared connection would miss a group that setup added.
_UNATTENDED = ("BatchMode=yes", "ClearAllForwardings=yes", "ControlPath=none", "RemoteCommand=none")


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
        programs.require(clouds.live(record.cloud).PROGRAM)
    # -F turns off the usual files, where a jump host's own settings are. The first value of an option wins.
    usual_files = [Path.home() / ".ssh" / "config", Path("/etc/ssh/ssh_config")]
    rest = ["Host *", *(f"  Include {quoted(str(file))}" for file in usual_files), "  ConnectTimeout 20", ""]
    with TemporaryDirectory(prefix="lodger-") as folder:
        config_file = Path(folder, "ssh_config")
        config_file.write_text("\n".join([render(record), *rest]), encoding="utf-8")
        yield Client(record, config_file)


def find_node(record: ClusterRecord, name: str | None) -> NodeRecord | None:
    """The node of that name, the first of that pool, or with no name the head."""
    if name is None:
        return record.head_node
    exact = (node for node in record.nodes if name in (node.key, *host_names(record, node)))
    first_of_pool = (node for node in record.nodes if node.pool == name)
    return next(exact, None) or next(first_of_pool, None)


def no_such_node(record: ClusterRecord, name: str) -> InputError:
    keys = [node.key for node in record.nodes]
    listed = ", ".join(keys[:12]) + (", ..." if len(keys) > 12 else "")
    return InputError.at(f"'{name}'", f"is not a node.{near_miss(name, keys)} Nodes: {listed or 'none'}.")
