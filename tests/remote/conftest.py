import shutil
from pathlib import Path

import pytest

from remote.bench import SSHD, Bench
from remote.isolated import own_network
from remote.services import Services
from support.common import need


@pytest.fixture
def bench(tmp_path):
    need(SSHD and shutil.which("ssh") and shutil.which("rsync"), "sshd, ssh or rsync")
    need(Path("/proc/self/environ").exists(), "Linux's /proc")
    bench = Bench(tmp_path)
    yield bench
    bench.close()


@pytest.fixture
def services(bench):
    with own_network(bench):
        yield Services(bench)
