"""What `status` and `run` make of the node script's report. `make test-boot` runs the script itself."""

import json

import pytest

from jobs.loopback import node
from lodger.node.loader import LOADER
from lodger.node.upkeep.service import fingerprint

SETTINGS = json.dumps({"disks": [{"name": "disks.data"}], "stop": {"idle": 1800}})
CURRENT = fingerprint(SETTINGS)


@pytest.fixture
def server(loopback):
    server = loopback.server()
    loopback.deploy(node(server, settings=SETTINGS), auto_stop={"idle": "when idle for 30m"})
    loopback.configure(task={"run": "touch ~/ran"})
    return server


def without_script(server):
    server.program("lodger-upkeep", "exit 127")


def test_status_says_whether_the_stop_is_armed_and_why_not(loopback, server):
    server.script_reports(fingerprint=CURRENT)
    assert "Stops when idle for 30m: armed." in loopback.lodger("status", "dev").stdout
    for report, status, reason in (
        ({"fingerprint": CURRENT, "problems": {"auto_stop": "it may not."}}, 0, "it may not."),
        ({"problems": {"metadata": "timed out"}}, 1, "the node cannot read its metadata: timed out"),
        ({"problems": None}, 1, "the node script is not running."),
        ({"version": LOADER}, 1, "the node lacks the node script."),
        (None, 1, "the node lacks the node script."),
    ):
        server.script_reports(**report) if report else without_script(server)
        result = loopback.lodger("status", "dev", status=status)
        assert "NOT armed" in result.stdout
        assert f"is not armed on main-0: {reason}" in result.stderr


def test_a_node_without_the_script_is_ready_and_run_installs_it_if_it_can(loopback):
    [server] = loopback.cluster()
    without_script(server)
    assert "lodger run dev --pool main" in loopback.lodger("status", "dev").stderr
    server.program("sudo", 'cat >>~/as-root; echo "a password is required"; exit 1')
    assert "no node script: a password is required." in loopback.lodger("run", "dev", "--set=task.run=true").stderr
    assert "/usr/local/bin/lodger-upkeep" in server.read("as-root")


def test_the_loader_is_enough_until_there_is_a_job_to_wind_up(loopback):
    [server] = loopback.cluster()
    server.script_reports(version=LOADER)
    server.program("sudo", "cat >>~/as-root")
    assert "node script" not in loopback.lodger("status", "dev").stderr
    assert "installing the node script" in loopback.lodger("run", "dev", "-d", "--set=task.run=sleep 600").stderr
    assert "ExecStop=/usr/local/bin/lodger-upkeep wind-up" in server.read("as-root")
    assert "out of date on main-0" in loopback.lodger("status", "dev").stderr


def test_status_names_a_node_whose_script_is_of_an_earlier_release(loopback):
    [server] = loopback.cluster()
    assert "node script" not in loopback.lodger("status", "dev").stderr
    server.script_reports(version="earlier")
    assert "out of date on main-0" in loopback.lodger("status", "dev").stderr


def test_run_turns_the_script_off_when_the_config_says_so(loopback):
    [server] = loopback.cluster()
    server.program("sudo", "cat >>~/as-root")
    loopback.lodger("run", "dev", "--set=task.run=true", "--set=node_script=false")
    assert "systemctl disable --now" in server.read("as-root")


def test_no_job_starts_before_its_disk_is_mounted(loopback, server):
    server.script_reports(fingerprint=CURRENT, problems={"disks.data": "/data holds files."})
    assert "main-0: disks.data: /data holds files." in loopback.lodger("run", "dev", "--wait=1", status=1).stderr
    assert not (server.home / "ran").exists()

    server.script_reports(fingerprint="old")
    running = loopback.spawn_lodger("run", "dev")
    assert "has not read its new settings" in next(line for line in running.stderr if "Waiting" in line)
    server.script_reports(fingerprint=CURRENT)
    assert running.wait(60) == 0
    assert (server.home / "ran").exists()
