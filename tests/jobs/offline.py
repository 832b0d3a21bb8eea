"""A deployed cluster whose nodes are never reached, for the rules that need no SSH server."""

import shutil
from types import SimpleNamespace

from jobs.loopback import Loopback, node
from lodger.config.target import Target
from lodger.errors import Severity, select
from lodger.jobs.request import read_request
from lodger.stack.state import find_deployment
from support.common import need


def idle_node(pool="main", index=0, **facts):
    return node(SimpleNamespace(address=f"127.0.0.{11 + index}"), pool, index, **facts)


class Offline(Loopback):
    def __init__(self, folder, monkeypatch):
        need(shutil.which("ssh-keygen"), "ssh-keygen")
        super().__init__(folder)
        for name in ("ssh", "rsync"):
            self.program(name, "exit 255")
        for name, value in self.environment({}).items():
            monkeypatch.setenv(name, value)
        for name in ("TOKEN", "NAME", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.chdir(self.project)
        self.deploy(idle_node())

    @property
    def deployment(self):
        return find_deployment(self.project, "dev")

    def request(self, *sets, files=(), task_file=None, pools=()):
        return read_request(Target("dev", files, sets), self.deployment, task_file, pools)


def paths(findings, severity=Severity.ERROR):
    return sorted(".".join(map(str, each.path)) for each in select(findings, severity))
