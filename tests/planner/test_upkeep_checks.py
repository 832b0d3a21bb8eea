"""Mistakes in the settings of disks, keys, encryption and the automatic stop."""

import base64
import json

import pytest

from support.blueprints import Declared
from support.common import AZURE, GCP, KEY, OTHER_KEY, plan_of, pool, problems_of
from support.edits import DATA, KMS_KEY, QUEUED, WITH_DATA


def data(**changes):
    return pool(disks={"data": {**DATA, **changes}})


def queued(**settings):
    return {**QUEUED, **pool(gpus="L4", **settings)}


@pytest.mark.parametrize(
    ("base", "changes", "where", "message"),
    [
        (GCP, pool(disks={"data": {"path": "/data"}}), "pools.main.disks.data.gb", "is required"),
        (GCP, pool(disks={"Data": DATA}), "pools.main.disks.Data", "lower-case"),
        (GCP, data(gb=5), "pools.main.disks.data.gb", "from 10 to 65536"),
        (AZURE, data(gb=40000), "pools.main.disks.data.gb", "32767 or less"),
        (GCP, data(path="data"), "pools.main.disks.data.path", "not a full path"),
        (GCP, data(path="/data/../etc"), "pools.main.disks.data.path", "not a full path"),
        (GCP, data(path="//home/ubuntu/"), "pools.main.disks.data.path", "needs /home/ubuntu for itself"),
        (GCP, data(path="/home/ubuntu/.ssh"), "pools.main.disks.data.path", "for itself"),
        (GCP, pool(disks={"a": DATA, "b": {**DATA, "path": "/data/b"}}), "pools.main.disks.b.path", "overlaps"),
        (
            GCP,
            pool(disks={f"d{n}": {**DATA, "path": f"/{n}"} for n in range(17)}),
            "pools.main.disks",
            "the most is 16",
        ),
        (AZURE, pool(scratch="/scratch"), "pools.main.scratch", "no local NVMe disk"),
        (GCP, pool(scratch="/scratch"), "pools.main.scratch", "no local SSD"),
        (GCP, {**WITH_DATA, "node_script": False}, "pools.main.disks", "node_script is false"),
        (GCP, queued(disks={"data": DATA}), "pools.main.disks", "flex-start"),
        (GCP, {**queued(), "auto_stop": {"at": "19:00"}}, "auto_stop.at", "cannot stop"),
        (GCP, {**queued(), "ssh": {"extra_keys": OTHER_KEY}}, "ssh.extra_keys", "cannot change in place"),
        (GCP, {"gcp": {"os_login": True}, "ssh": {"extra_keys": OTHER_KEY}}, "ssh.extra_keys", "OS Login"),
        (GCP, {"ssh": {"extra_keys": [KEY, "ssh-ed25519 AAAA"]}}, "ssh.extra_keys[1]", "not a whole OpenSSH"),
        (GCP, {"auto_stop": {"idle": "30s"}}, "auto_stop.idle", "is 30 seconds"),
        (GCP, {"auto_stop": {"after": 72}}, "auto_stop.after", "72h for hours"),
        (GCP, pool(scratch=True), "pools.main.scratch", "like /scratch"),
        (AZURE, data(path="/mnt/data"), "pools.main.disks.data.path", "temporary disk"),
        (GCP, {"auto_stop": {"at": "7pm"}}, "auto_stop.at", "not a time of day"),
        (GCP, {"auto_stop": {"at": "24:00"}}, "auto_stop.at", "not a time of day"),
        (GCP, {"auto_stop": {"at": "19:00", "time_zone": "Europe/Pari"}}, "auto_stop.time_zone", "'Europe/Paris'"),
        (AZURE, {"auto_stop": {"after": "72h"}}, "auto_stop.after", "needs an identity"),
        (AZURE, {"azure": {"disk_encryption_set": "mine"}}, "azure.disk_encryption_set", "GROUP/NAME"),
        (GCP, {"gcp": {"kms_key": "mine"}}, "gcp.kms_key", "is not a key"),
        (GCP, {"gcp": {"kms_key": KMS_KEY.replace("central", "east")}}, "gcp.kms_key", "lies in us-east1"),
    ],
)
def test_a_mistake_is_named(base, changes, where, message):
    [problem] = problems_of(base, **changes)
    assert problem.split()[0].rstrip(":") == where
    assert message in problem


def test_data_disks_of_an_azure_spot_node_that_is_deleted_get_a_warning():
    for on_eviction, expected in (("delete", True), ("stop", False)):
        plan = plan_of(AZURE, **pool(spot=True, on_eviction=on_eviction, disks={"data": DATA}))
        assert any("evicted node's data disks" in each for each in plan.warnings) == expected


def test_azures_schedule_needs_neither_an_identity_nor_the_script():
    declared = Declared(AZURE, node_script=False, auto_stop={"at": "7:05", "time_zone": "europe/paris"})
    schedule = declared.one("GlobalSchedule")
    assert (schedule["daily_recurrence"], schedule["time_zone_id"]) == ({"time": "0705"}, "Romance Standard Time")
    assert not {"UserAssignedIdentity", "RoleAssignment"} & declared.kinds


def test_the_grant_for_an_idle_stop_covers_just_the_vms_and_is_never_declared():
    identity = {"existing": "ids/mine", "assign_roles": False}
    changes = {"azure": {"resource_group": "my-rg"}, "identity": identity, "auto_stop": {"idle": "1h"}}
    declared = Declared(AZURE, **changes, **pool(count=2))
    grants = [line for line in declared.admin_commands if " create " in line]
    assert [line.rpartition("/virtualMachines/")[2].strip("'") for line in grants] == [
        vm["vm_name"] for vm in declared.all("VirtualMachine")
    ]
    stop = json.loads(base64.b64decode(declared.all("VirtualMachine")[1]["user_data"]))["stop"]
    assert stop["idle"] == 3600
    assert f"/{declared.plan.nodes[1].name}/deallocate?" in stop["api"]["stop"]
    assert "RoleAssignment" not in declared.kinds


@pytest.mark.parametrize("more", [{}, {"idle": "1h"}])
def test_an_azure_node_knows_its_schedule_under_a_key_that_powers_nothing_off(more):
    daily = {"at": "19:00", "time_zone": "Europe/Paris"}
    identity = {"identity": {"existing": "ids/mine"}} if more else {}
    declared = Declared(AZURE, azure={"resource_group": "my-rg"}, auto_stop={**daily, **more}, **identity)
    stop = json.loads(base64.b64decode(declared.one("VirtualMachine")["user_data"]))["stop"]
    assert (stop["schedule"], "at" in stop) == (daily, False)


def test_a_key_encrypts_every_disk():
    azure = Declared(AZURE, **WITH_DATA, azure={"resource_group": "my-rg", "disk_encryption_set": "keys/mine"})
    boot = azure.one("VirtualMachine")["storage_profile"]["os_disk"]["managed_disk"]["disk_encryption_set"]["id"]
    assert boot == azure.one("Disk")["encryption"]["disk_encryption_set_id"]
    assert azure.scopes_of("Microsoft.Compute/diskEncryptionSets/read") == [boot]

    pools = {"head": {"disks": {"data": DATA}}, "main": {"gpus": "L4"}}
    gcp = Declared(GCP, pools=pools, gcp={"flex_start": {}, "kms_key": f"{KMS_KEY}/cryptoKeyVersions/3"})
    holders = (
        gcp.one("Instance")["boot_disk"],
        gcp.one("Disk")["disk_encryption_key"],
        gcp.one("RegionInstanceTemplate")["disks"][0]["disk_encryption_key"],
    )
    assert {each["kms_key_self_link"] for each in holders} == {KMS_KEY}
