"""What keeps a run from harming a node's files or its other jobs, with a mock for the logins."""

import json
from contextlib import nullcontext
from threading import Event
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from jobs.loopback import write
from jobs.offline import idle_node
from lodger.errors import LodgerError
from lodger.jobs import run
from lodger.jobs.records import Job
from lodger.jobs.ssh import Client
from lodger.model import node_script
from lodger.node.agent import FILE, FOLDER, LINK, MOUNT
from lodger.node.jobs import CANCELLED, FAILED, LOST, RUNNING, SUCCEEDED, Result
from lodger.node.upkeep.service import fingerprint
from lodger.planner.task import task_digest

SETTINGS = json.dumps({"disks": [{"name": "disks.data", "path": "/data"}]})


@pytest.fixture
def node(offline, monkeypatch):
    """Answers as an idle node would, unless a test changes its facts, and records what it is told."""
    node = SimpleNamespace(jobs=[], in_the_way={}, script={}, started=[], rsyncs=[], followed=[])

    def ask(_node, request, _seconds=None, **arguments):
        script = {"version": node_script.version(), "fingerprint": "", "problems": {}, **node.script}
        if request == "start":
            node.started.append(arguments["facts"]["id"])
        return {
            "probe": {"jobs": node.jobs, "is_disk_full": False, "script": json.dumps(script)},
            "jobs": node.jobs,
            "in_the_way": node.in_the_way,
            "prepare": {"status": 0, "output": ""},
            "listen": {"port": None, "time": 0},
            "start": [],
        }[request]

    def open_fleet(record):
        client = Client(record, offline.folder / "ssh_config")
        own = {"each": lambda items, work: list(map(work, items)), "run_local": node.rsyncs.append}
        return nullcontext(SimpleNamespace(client=client, ask=ask, stopping=Event(), **own))

    monkeypatch.setattr(run, "open_fleet", open_fleet)
    monkeypatch.setattr(run, "attach", lambda _, get_job, *__, **___: node.followed.append(get_job().id))
    write(offline.project / "src", {"data/a": "", "train.py": ""})
    offline.configure(task={"workdir": "src", "run": "train"})
    return node


def start(offline, **options):
    """Returns whether the run went ahead."""
    try:
        run.run_job(offline.request(), offline.deployment, Mock(), wait=0, **options)
    except LodgerError:
        return False
    return True


@pytest.mark.parametrize(
    ("there", "sent"),
    [
        ({}, ["/data", "/data/a", "/train.py"]),
        ({"data": LINK}, ["/train.py"]),
        ({"data": MOUNT}, ["/train.py"]),
        ({"data": FILE}, None),
        ({"train.py": FOLDER}, None),
    ],
)
def test_a_copy_neither_deletes_nor_writes_through_what_the_node_has(offline, node, there, sent):
    node.in_the_way = there
    assert start(offline) == bool(node.rsyncs) == bool(node.started) == (sent is not None)
    for command in node.rsyncs:
        (listing,) = (word.removeprefix("--files-from=") for word in command if word.startswith("--files-from="))
        assert (offline.folder / listing).read_text().split("\0")[:-1] == sent
        assert not [word for word in command if word.startswith(("--del", "--force", "--recursive"))]


@pytest.mark.parametrize(
    ("report", "starts"),
    [({}, True), ({"problems": {"disks.data": "it failed."}}, False), ({"fingerprint": "old"}, False)],
)
def test_no_job_starts_before_its_disk_is_mounted(offline, node, report, starts):
    offline.deploy(idle_node(settings=SETTINGS))
    node.script = {"fingerprint": fingerprint(SETTINGS), **report}
    assert start(offline) == bool(node.started) == bool(node.rsyncs) == starts


@pytest.mark.parametrize(
    ("is_same_task", "task_id", "attaches"),
    [(True, None, True), (True, "theirs", True), (True, "mine", False), (False, None, False)],
)
def test_a_job_that_is_to_run_alone_attaches_to_its_twin_and_never_starts_beside_another(
    offline, node, is_same_task, task_id, attaches
):
    job = Job("abc", 0, 1, True, {}, {}, "theirs", task_digest(offline.request().spec) if is_same_task else "other")
    node.jobs = [{**job.facts, "rank": 0, **Result(RUNNING)._asdict()}]
    assert start(offline, alone=True, task_id=task_id) == attaches
    assert (node.followed, node.started, node.rsyncs) == (["abc"] if attaches else [], [], [])
    assert start(offline, task_id=task_id)
    assert len(node.started) == 1


@pytest.mark.parametrize(
    ("answers", "linked", "state"),
    [
        ([SUCCEEDED, SUCCEEDED], False, SUCCEEDED),
        ([SUCCEEDED], True, SUCCEEDED),
        ([SUCCEEDED], False, LOST),
        ([], True, LOST),
        ([FAILED, RUNNING], True, RUNNING),
        ([CANCELLED, FAILED], True, FAILED),
        ([SUCCEEDED, CANCELLED], False, CANCELLED),
    ],
)
def test_a_job_of_two_nodes_has_succeeded_only_if_both_are_known_to_have(answers, linked, state):
    results = {idle_node(index=index): Result(each) for index, each in enumerate(answers)}
    assert Job("abc", 0, 2, linked, {}, results).state == state
