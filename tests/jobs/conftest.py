import shutil
from pathlib import Path

import pytest

from jobs.isolated import own_network
from jobs.loopback import SSHD, Loopback
from jobs.offline import Offline
from jobs.services import Services
from support.common import need


@pytest.fixture
def loopback(tmp_path, request):
    need(SSHD and shutil.which("ssh") and shutil.which("rsync"), "sshd, ssh or rsync")
    need(Path("/proc/self/environ").exists(), "Linux's /proc")
    is_cold = any(map(request.node.get_closest_marker, ("cold", "tasks", "ray")))
    loopback = Loopback(tmp_path, None if is_cold else request.getfixturevalue("_preloaded"))
    yield loopback
    loopback.close()


@pytest.fixture
def offline(tmp_path, monkeypatch):
    return Offline(tmp_path, monkeypatch)


@pytest.fixture
def network(loopback):
    with own_network(loopback) as network:
        yield network


@pytest.fixture
def services(loopback, network):
    return Services(loopback)
