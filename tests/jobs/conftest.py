import shutil
from pathlib import Path

import pytest

from jobs.isolated import own_network
from jobs.loopback import SSHD, Loopback
from jobs.services import Services
from support.common import need


@pytest.fixture
def loopback(tmp_path):
    need(SSHD and shutil.which("ssh") and shutil.which("rsync"), "sshd, ssh or rsync")
    need(Path("/proc/self/environ").exists(), "Linux's /proc")
    loopback = Loopback(tmp_path)
    yield loopback
    loopback.close()


@pytest.fixture
def network(loopback):
    with own_network(loopback) as network:
        yield network


@pytest.fixture
def services(loopback, network):
    return Services(loopback)
