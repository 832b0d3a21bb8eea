"""Mistakes in the settings of disks, keys, encryption and the automatic stop."""

import base64
import json

import pytest

from support.blueprints import Declared
from support.common import AZURE, GCP, KEY, OTHER_KEY, plan_of, pool
from support.edits import DATA, KMS_KEY, QUEUED, WITH_DATA
from support.findings import keys, only, problems_of, warnings


def data(**changes):
    return pool(disks={"data": {**DATA, **changes}})


def queued(**settings):
    return {**QUEUED, **pool(gpus="L4", **settings)}


@pytest.mark.parametrize(
    ("base", "changes", "key", "named"),
    [
        (GCP, pool(disks={"data": {"path": "/data"}}), "pools.main.disks.data.gb", ""),
        (GCP, pool(disks={"Data": DATA}), "pools.main.disks.Data", "'Data'"),
        (GCP, data(gb=5), "pools.main.disks.data.gb", "65536"),
        (AZURE, data(gb=40000), "pools.main.disks.data.gb", "32767"),
        (GCP, data(path="data"), "pools.main.disks.data.path", "'data'"),
        (GCP, data(path="/data/../etc"), "pools.main.disks.data.path", "'/data/../etc'"),
        (GCP, data(path="//home/ubuntu/"), "pools.main.disks.data.path", " /home/ubuntu"),
        (GCP, data(path="/home/ubuntu/.ssh"), "pools.main.disks.data.path", "/home/ubuntu/.ssh"),
        (
            GCP,
            pool(disks={"a": DATA, "b": {**DATA, "path": "/data/b"}}),
            "pools.main.disks.b.path",
            "pools.main.disks.a.path",
        ),
        (AZURE, pool(scratch="/scratch"), "pools.main.scratch", "NVMe"),
        (GCP, pool(scratch="/scratch"), "pools.main.scratch", "SSD"),
        (GCP, {**WITH_DATA, "node_script": False}, "pools.main.disks", "node_script"),
        (GCP, queued(disks={"data": DATA}), "pools.main.disks", "flex-start"),
        (GCP, {**queued(), "auto_stop": {"at": "19:00"}}, "auto_stop.at", "flex-start"),
        (GCP, {**queued(), "ssh": {"extra_keys": OTHER_KEY}}, "ssh.extra_keys", "ssh.public_key"),
        (GCP, {"gcp": {"os_login": True}, "ssh": {"extra_keys": OTHER_KEY}}, "ssh.extra_keys", "OS Login"),
        (GCP, {"ssh": {"extra_keys": [KEY, "ssh-ed25519 AAAA"]}}, "ssh.extra_keys[1]", "OpenSSH"),
        (GCP, {"auto_stop": {"idle": "30s"}}, "auto_stop.idle", "30 seconds"),
        (GCP, {"auto_stop": {"after": 72}}, "auto_stop.after", "72h"),
        (GCP, pool(scratch=True), "pools.main.scratch", "/scratch"),
        (AZURE, data(path="/mnt/data"), "pools.main.disks.data.path", "/mnt"),
        (GCP, {"auto_stop": {"at": "7pm"}}, "auto_stop.at", "23:59"),
        (GCP, {"auto_stop": {"at": "24:00"}}, "auto_stop.at", "23:59"),
        (GCP, {"auto_stop": {"at": "19:00", "time_zone": "Europe/Pari"}}, "auto_stop.time_zone", "'Europe/Paris'"),
        (AZURE, {"auto_stop": {"after": "72h"}}, "auto_stop.after", "identity: {}"),
        (AZURE, {"azure": {"disk_encryption_set": "mine"}}, "azure.disk_encryption_set", "GROUP/NAME"),
        (GCP, {"gcp": {"kms_key": "mine"}}, "gcp.kms_key", "/keyRings/"),
        (GCP, {"gcp": {"kms_key": KMS_KEY.replace("central", "east")}}, "gcp.kms_key", "us-east1"),
    ],
)
def test_a_mistake_is_named(base, changes, key, named):
    assert named in only(problems_of(base, **changes), key)


def test_data_disks_of_an_azure_spot_node_that_is_deleted_get_a_warning():
    for on_eviction, expected in (("delete", ["pools.main"]), ("stop", [])):
        plan = plan_of(AZURE, **pool(spot=True, on_eviction=on_eviction, disks={"data": DATA}))
        assert keys(warnings(plan)) == expected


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
