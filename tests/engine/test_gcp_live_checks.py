"""GCP's live checks under the real engine."""

import pytest

from lodger.errors import FINDINGS_VARIABLE, Severity, Topic, decode_findings, select
from lodger.gcp.catalog.rules import shortage_in
from lodger.sandbox import workspace
from support.common import GCP, OTHER_KEY, pool
from support.engine import writes


@pytest.fixture(autouse=True)
def findings_as_data(monkeypatch):
    monkeypatch.setenv(FINDINGS_VARIABLE, "true")
    monkeypatch.setattr(workspace, "_KEPT_VARIABLES", (*workspace._KEPT_VARIABLES, FINDINGS_VARIABLE))


def errors_in(output):
    return select(decode_findings(output), Severity.ERROR)


def test_a_quota_of_0_stops_before_the_first_write_and_can_be_read_back(stack):
    stack.configure(GCP, **pool(gpus="L4"))
    stack.conditions = {"quotas": ["NVIDIA_L4_GPUS=0"], "policies": ["require-shielded-vm"]}
    expected = [("pools.main", Topic.QUOTA), ("gcp.shielded_vm", Topic.LIVE_CHECK)]
    for stopped in (stack.pulumi("preview", ok=False), stack.up(ok=False)):
        assert not any(call.is_write for call in stopped.calls)
        assert [(each.where, each.topic) for each in errors_in(stopped.stdout + stopped.stderr)] == expected

    guest = stack.up(roles=["compute.instanceAdmin.v1"], ok=False).stdout
    assert "compute.networks.create: up would fail" in guest
    assert "The live checks could not tell" in guest
    assert [(each.where, each.topic) for each in errors_in(guest)] == [("", Topic.PERMISSIONS), expected[0]]


@pytest.mark.parametrize("limit", ["NVIDIA_L4_GPUS=1", "NETWORKS=0"])
def test_without_the_preflight_the_cloud_refuses_what_is_beyond_the_quota(stack, limit):
    stack.config["lodger:preflight"] = False
    refused = stack.configure(GCP, **pool(gpus="L4", count=2)).up(quotas=[limit], ok=False).stdout
    metric, most = limit.split("=")
    assert f"Quota '{metric}' exceeded.  Limit: {most}.0 " in refused
    assert len(stack.nodes()) == int(most)
    assert shortage_in(refused) == (Topic.QUOTA if int(most) else None)


def test_a_cluster_that_fills_its_quota_passes_again_and_can_replace_its_nodes(stack):
    limits = ["NVIDIA_T4_GPUS=2", "GPUS_ALL_REGIONS=2", "CPUS=8", "SSD_TOTAL_GB=532", "INSTANCES=2", "NETWORKS=1"]
    stack.conditions = {"quotas": limits}
    gpu = {"machine": "n1-standard-4", "gpus": "T4", "count": 2, "disks": {"data": {"gb": 10, "path": "/data"}}}
    stack.configure(GCP, **pool(**gpu)).up()
    again = stack.up()
    assert writes(again) == {}
    assert "could not tell" not in again.stdout
    assert writes(stack.edit(ssh={"public_key": OTHER_KEY}).up())["create Instance"] == 2
    assert len(errors_in(stack.edit(**pool(count=3)).pulumi("preview", ok=False).stdout)) == 5


def test_a_running_stack_passes_whatever_has_changed_in_the_project(stack):
    stack.configure(GCP).up()
    stack.refresh()
    passed = stack.up(
        policies=["require-shielded-vm", "require-os-login", "no-public-ip", "trusted-images:ours"],
        absent=["ubuntu-2404-lts-amd64"],
        faults=["unsold@us-central1", "quota@us-central1"],
    )
    assert writes(passed) == {}
    assert "warning: gcp.shielded_vm: the policy" in passed.stdout
