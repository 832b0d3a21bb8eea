"""What commit 1e2097b left on a node, met by today's code.

`released/` is the node's `~/.lodger` after four jobs. The power went during the last, which had a file open on a mount.
Git keeps no named pipes, so the fixture adds them. Never write these files again.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("released")
OUTCOMES = [
    ("1bb581", "succeeded", 0),
    ("42fa31", "failed", 3),
    ("a6efe4", "cancelled", None),
    ("d2ff90", "lost", None),
]


@pytest.fixture
def server(loopback):
    [server] = loopback.cluster()
    for folder in Path(shutil.copytree(RELEASED, server.home / ".lodger")).glob("*/*"):
        os.mkfifo(folder / "alive")
    return server


def outcomes(loopback):
    return [
        (job["id"], job["state"], job["exit_code"])
        for job in json.loads(loopback.lodger("jobs", "dev", "--json").stdout)
    ]


def test_stored_jobs_and_logs_are_read_and_a_new_job_spares_them_and_the_file_that_never_uploaded(loopback, server):
    assert outcomes(loopback) == OUTCOMES
    log = loopback.lodger("logs", "dev", "1bb581").stdout.splitlines()
    assert log[1:4] == ["main-0 | installed", "main-0 | token ***", "main-0 | step 1: loss 0.25 ✓"]
    failed = loopback.lodger("logs", "dev", "42fa31", "-f", status=1)
    assert failed.stdout == "main-0 | out of memory\n"
    assert "main-0: run: exit status 3" in failed.stderr
    assert loopback.lodger("logs", "dev").stdout == "main-0 | step 2\n"
    assert json.loads(loopback.lodger("status", "dev", "--json").stdout)["jobs"] == []

    assert loopback.lodger("run", "dev", "--set", "task.run=echo new").stdout == "main-0 | new\n"
    assert outcomes(loopback)[:-1] == OUTCOMES
    assert [file.read_text() for file in server.home.rglob("unfinished") if "vfs" in file.parts] == ["half\n"]
