"""The live checks under the real engine."""

import pytest

from lodger.errors import FINDINGS_VARIABLE, Severity, Topic, decode_findings, select
from lodger.sandbox import workspace
from support.common import AZURE, GCP, OTHER_KEY, pool
from support.engine import writes


@pytest.fixture(autouse=True)
def findings_as_data(monkeypatch):
    monkeypatch.setenv(FINDINGS_VARIABLE, "true")
    monkeypatch.setattr(workspace, "_KEPT_VARIABLES", (*workspace._KEPT_VARIABLES, FINDINGS_VARIABLE))


def errors_in(output):
    return select(decode_findings(output), Severity.ERROR)


def test_on_azure_no_quota_stops_before_the_first_write_and_a_full_one_stops_nothing(stack):
    stack.conditions = {
        "roles": ["Contributor@my-rg"],
        "quotas": ["StandardNCADSA100v4Family=48", "PublicIPAddresses=2"],
    }
    stack.configure(AZURE, zone="1", azure={"resource_group": "my-rg"}, **pool(gpus="A100-80GB", count=2))
    stopped = stack.up(quotas=["StandardNCADSA100v4Family=0"], ok=False)
    assert not any(call.is_write for call in stopped.calls)
    [found] = errors_in(stopped.stdout)
    assert (found.where, found.topic) == ("pools.main", Topic.QUOTA)

    assert writes(stack.up())["create VirtualMachine"] == 2
    assert not writes(stack.up())
    assert writes(stack.edit(zone="2").up()) == {"delete VirtualMachine": 2, "create VirtualMachine": 2}
    assert "value=72" in stack.edit(**pool(count=3)).pulumi("preview", ok=False).stdout


def test_on_gcp_a_quota_of_0_stops_before_the_first_write_and_can_be_read_back(stack):
    stack.configure(GCP, **pool(gpus="L4"))
    stack.conditions = {"quotas": ["NVIDIA_L4_GPUS=0"], "policies": ["require-shielded-vm"]}
    expected = [("pools.main", Topic.QUOTA), ("gcp.shielded_vm", Topic.LIVE_CHECK)]
    for stopped in (stack.pulumi("preview", ok=False), stack.up(ok=False)):
        assert not any(call.is_write for call in stopped.calls)
        assert [(each.where, each.topic) for each in errors_in(stopped.stdout + stopped.stderr)] == expected

    guest = stack.up(roles=["compute.instanceAdmin.v1"], ok=False).stdout
    assert "compute.networks.create" in guest
    assert select(decode_findings(guest), Severity.NOTE, Topic.LIVE_CHECK)
    assert [(each.where, each.topic) for each in errors_in(guest)] == [("", Topic.PERMISSIONS), expected[0]]


def test_a_cluster_that_fills_its_quota_can_replace_its_nodes_and_passes_whatever_the_project_forbids_later(stack):
    limits = ["NVIDIA_T4_GPUS=2", "GPUS_ALL_REGIONS=2", "CPUS=8", "SSD_TOTAL_GB=532", "INSTANCES=2", "NETWORKS=1"]
    stack.conditions = {"quotas": limits}
    gpu = {"machine": "n1-standard-4", "gpus": "T4", "count": 2, "disks": {"data": {"gb": 10, "path": "/data"}}}
    stack.configure(GCP, **pool(**gpu)).up()
    again = stack.up()
    assert writes(again) == {}
    assert select(decode_findings(again.stdout), Severity.NOTE) == []
    assert writes(stack.edit(ssh={"public_key": OTHER_KEY}).up())["create Instance"] == 2
    assert len(errors_in(stack.edit(**pool(count=3)).pulumi("preview", ok=False).stdout)) == 5

    stack.edit(**pool(count=2)).refresh()
    passed = stack.up(
        policies=["require-shielded-vm", "require-os-login", "no-public-ip", "trusted-images:ours"],
        absent=["ubuntu-2404-lts-amd64"],
        faults=["unsold@us-central1", "quota@us-central1"],
    )
    assert writes(passed) == {}
    warned = {each.path for each in select(decode_findings(passed.stdout), Severity.WARNING)}
    assert warned >= {("gcp", "shielded_vm"), ("gcp", "os_login"), ("pools", "main", "image"), ("pools", "main")}
