import os

import pytest
from hypothesis import settings

from support.common import ROOT

pytest.register_assert_rewrite("support.engine")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")

# Where make puts the programs that it installs.
os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools" / "bin")])


@pytest.fixture
def stack(tmp_path):
    from support.engine import Stack

    return Stack(tmp_path / "project")
