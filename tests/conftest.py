import gc
import os
import signal

import pytest
from hypothesis import settings

from lodger.sandbox.runner import Sandbox
from support.common import ROOT
from support.preload import preloading

pytest.register_assert_rewrite("support.engine", "support.replay", "support.recovery")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")

# Where make puts the programs that it installs.
os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools" / "bin")])

# Under nohup or in the background these are ignored, which every child would inherit. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


#: A test that uses one of these fixtures gets its marker.
MARKERS = {"stack": "engine", "loopback": "nodes", "_only_loopback": "real"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in MARKERS.keys() & item.fixturenames:
            item.add_marker(MARKERS[name])
    # The workers end together if the short tests come last.
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("long", "engine")])


def pytest_collection_finish():
    """The SDKs have been imported, and the collector need not search their objects again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _engine_needs_its_marker(request, monkeypatch):
    """Keeps `make test-fast` fast."""
    if not request.node.get_closest_marker("engine"):
        monkeypatch.setattr(Sandbox, "run", lambda *_, **__: pytest.fail("Mark this test: @pytest.mark.engine"))


@pytest.fixture(scope="session")
def _preloaded():
    with preloading() as folder:
        yield folder


@pytest.fixture(autouse=True)
def _engine_uses_preloaded_sdks(request, monkeypatch):
    markers = {marker.name for marker in request.node.iter_markers()}
    if "engine" in markers and markers.isdisjoint({"cold", "nodes", "real", "boot"}):
        monkeypatch.setenv("PYTHONPATH", str(request.getfixturevalue("_preloaded")))


@pytest.fixture
def stack(tmp_path):
    from support.engine import Stack

    return Stack(tmp_path / "project")


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Takes the name of a released stack."""
    from support.replay import Replay

    return lambda name: Replay(tmp_path, name, monkeypatch)
