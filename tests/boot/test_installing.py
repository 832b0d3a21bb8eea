"""Azure's custom data and its way to stop, and nodes that have no script or want none."""

import json

import pytest

from boot.cloud import Azure, Gcp
from boot.guest import PAST_A_MINUTE
from jobs.loopback import until
from lodger.model import node_script
from lodger.node.loader import LOADER

pytestmark = pytest.mark.boot

WITH_A_DISK = {"main": {"disks": {"data": {"gb": 10, "path": "/data"}}}}


@pytest.fixture(scope="module")
def azure(new_guest):
    guest = new_guest(Azure())
    guest.new_disk("lun0", 10)
    guest.attach("lun0")
    guest.up(pools=WITH_A_DISK)
    guest.create()
    return guest


def test_an_azure_node_mounts_its_disk_and_keeps_it_through_a_bad_answer(azure):
    azure.up(pools=WITH_A_DISK)
    assert azure.problems() == {}
    try:
        for azure.cloud.fault in ((404, ""), (200, "<!-- -->")):
            assert list(azure.problems()) == ["metadata"]
            azure.sh("mountpoint /data; touch /data/file")
    finally:
        azure.cloud.fault = None


def test_an_azure_node_never_powers_off_and_deallocates_itself_once_it_may(azure):
    azure.up(identity={}, auto_stop={"idle": "1m"})
    azure.settle()
    report, warnings = azure.status()
    assert [each["armed"] for each in report["auto_stop"]] == [False]
    assert "is not armed on main-0: its identity may not stop it" in warnings
    assert azure.stays_on(PAST_A_MINUTE)

    azure.cloud.is_granted = True
    until(lambda: azure.cloud.deallocations, "the node asks to be deallocated", 120)
    assert azure.problems() == {}
    assert [each["armed"] for each in azure.status()[0]["auto_stop"]] == [True]


def test_a_script_that_was_turned_off_stays_off_after_a_reboot(azure):
    azure.up(node_script=False)
    assert "turning off the node script" in azure.lodger("run", "--set", "task.run=echo").stderr
    reads = azure.cloud.reads
    azure.reboot()
    assert azure.sh("systemctl is-active lodger-upkeep || true") == "inactive"
    assert azure.cloud.reads == reads


def test_a_node_without_the_boot_data_is_reported_and_gets_the_script_from_run(new_guest):
    guest = new_guest(Gcp())
    guest.new_disk("data", 10)
    guest.attach("data")
    guest.up(pools=WITH_A_DISK, auto_stop={"idle": "1h"})
    guest.create(has_boot_data=False)
    report, notes = guest.status(status=1)
    assert (report["nodes"][0]["node_script"], report["auto_stop"][0]["armed"]) == (False, False)
    assert "The node script is missing, stopped or out of date on main-0" in notes

    done = guest.lodger("run", "--set", "task.run=mountpoint /data && touch /data/file")
    assert "installing the node script" in done.stderr
    assert "/data is a mountpoint" in done.stdout
    report, _ = guest.status()
    assert (report["nodes"][0]["node_script"], report["auto_stop"][0]["armed"]) == (True, True)


@pytest.mark.parametrize("cloud", [Azure, Gcp])
def test_a_node_without_settings_installs_the_script_with_its_first_also_after_a_reboot(new_guest, cloud):
    guest = new_guest(cloud())
    guest.up()
    guest.create()
    guest.reboot()
    guest.settle()
    assert json.loads(guest.sh("lodger-upkeep"))["version"] == LOADER
    assert "node script" not in guest.status()[1]

    name = "lun0" if cloud is Azure else "data"
    guest.new_disk(name, 10)
    guest.attach(name)
    guest.up(pools=WITH_A_DISK)
    until(lambda: guest.admits(None, "mountpoint /data"), "the disk is mounted", 180, pause=2)
    guest.reboot()
    assert guest.problems() == {}
    assert json.loads(guest.sh("lodger-upkeep"))["version"] == node_script.version()
    assert "node script" not in guest.status()[1]
