import os
import shutil
from pathlib import Path

import pytest

from remote.bench import SSHD, Bench
from support.common import need


@pytest.fixture
def bench(tmp_path):
    need(SSHD and shutil.which("ssh") and shutil.which("rsync"), "sshd, ssh or rsync")
    need(Path("/proc/self/environ").exists(), "Linux's /proc")
    if os.geteuid() == 0:
        # Made by the service manager, where there is one.
        Path("/run/sshd").mkdir(exist_ok=True)
    bench = Bench(tmp_path)
    yield bench
    bench.close()
