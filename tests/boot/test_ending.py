"""A plain node, which boots with the loader, when its cloud ends it under a job."""

import json

import pytest

from boot.cloud import Gcp
from jobs.loopback import until

pytestmark = pytest.mark.boot

#: The bystander stands for a mount's rclone, which the job needs until its end.
TRAIN = """
(setsid sh -c 'echo $$ >~/bystander; exec sleep 900' >/dev/null 2>&1 &)
trap 'sleep 5; kill -0 $(cat ~/bystander) && echo saved >~/checkpoint; exit' TERM
echo training
sleep 900 & wait
"""


@pytest.fixture(scope="module")
def machine(new_guest):
    guest = new_guest(Gcp())
    guest.up(task={"run": TRAIN, "grace_period": "2m"})
    guest.create()
    return guest


@pytest.fixture
def guest(machine):
    machine.sh("rm -f checkpoint")
    machine.lodger("run", "-d")
    until(lambda: "training" in machine.lodger("logs").stdout, "the job runs", 180, pause=1)
    machine.settle()
    yield machine
    machine.cloud.is_evicting = False


def test_a_notice_of_eviction_winds_up_the_job(guest):
    guest.cloud.is_evicting = True
    assert "was cancelled, because the cloud evicted its node" in guest.lodger("logs", "-f", status=1).stderr
    assert guest.sh("cat checkpoint") == "saved"


def test_a_shutdown_waits_for_the_job_and_a_restart_of_the_script_leaves_it_alone(guest):
    guest.sh("sudo systemctl restart lodger-upkeep")
    guest.settle()
    assert json.loads(guest.lodger("jobs", "--json").stdout)[-1]["state"] == "running"

    guest.press_power_button()
    assert "Winding up the jobs and uploads, because of the shutdown" in guest.console
    guest.start()
    assert guest.sh("cat checkpoint") == "saved"
    assert "was cancelled, because its node shut down" in guest.lodger("logs", "-f", status=1).stderr
    assert guest.sh("systemctl is-active lodger-wind-up") == "active"
