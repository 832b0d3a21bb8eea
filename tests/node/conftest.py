import time

import pytest


@pytest.fixture
def _own_time_zone(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    yield
    monkeypatch.undo()
    time.tzset()
