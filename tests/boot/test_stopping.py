"""A GCP node that powers itself off."""

import json
import time

import pytest

from boot.cloud import Gcp
from boot.guest import PAST_A_MINUTE
from jobs.loopback import until

pytestmark = pytest.mark.boot


@pytest.fixture(scope="module")
def machine(new_guest):
    guest = new_guest(Gcp())
    guest.up()
    guest.create()
    return guest


@pytest.fixture
def guest(machine):
    machine.up()
    if not machine.is_on:
        machine.start()
    return machine


def test_an_idle_node_powers_off_but_not_under_a_detached_job_a_login_or_a_busy_process(guest):
    guest.lodger("run", "-d", "--set", "task.run=until [ -e ~/go ]; do sleep 2; done; echo survived")
    guest.up(auto_stop={"idle": "1m"})
    guest.settle()
    report, _ = guest.status()
    assert [each["armed"] for each in report["auto_stop"]] == [True]
    assert guest.stays_on(PAST_A_MINUTE)

    login = guest.login("touch go; sleep 600")
    assert "survived" in guest.lodger("logs", "--follow").stdout
    assert guest.stays_on(PAST_A_MINUTE)

    guest.sh("setsid sh -c 'until [ -e enough ]; do :; done' >/dev/null 2>&1 </dev/null &")
    login.terminate()
    assert guest.stays_on(PAST_A_MINUTE)

    guest.sh("touch enough")
    left = time.monotonic()
    guest.process.wait(180)
    assert time.monotonic() - left > 45
    assert "because of auto_stop.idle" in guest.console


def test_after_cancels_the_job_and_waits_for_its_checkpoint(guest):
    task = "trap 'sleep 3; echo saved >~/checkpoint; exit' TERM; sleep 900 & wait"
    guest.lodger("run", "-d", "--set", f"task.run={json.dumps(task)}")
    guest.up(auto_stop={"after": "1m"})
    assert guest.stays_on(55)
    until(lambda: not guest.is_on, "the node powers off", 180, pause=1)
    assert "because of auto_stop.after" in guest.console

    guest.up()
    guest.start()
    assert guest.sh("cat checkpoint") == "saved"
    assert json.loads(guest.lodger("jobs", "--json").stdout)[-1]["state"] == "cancelled"
