"""`lodger stop`, `start` and `status` on the real Pulumi engine, against the sandbox."""

import json
from unittest.mock import patch

from lodger.stack.state import find_deployment
from support.common import AZURE, GCP
from support.engine import writes


def power(stack, kind, key):
    return [vm.state[key] for vm in sorted(stack.records(kind), key=lambda vm: vm.name)]


def test_azure_deallocates_resumes_and_can_be_destroyed_while_stopped(stack, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    task = {"secrets": ["TOKEN"], "envs": {"PLACE": "nowhere-but-here"}, "run": "train-the-model"}
    stack.configure(AZURE, public_ips="head", pools={"main": {"count": 2}}, task=task).up()
    state = json.dumps(stack.state())
    assert not [text for text in ("hunter2", "nowhere-but-here", "train-the-model") if text in state]

    stopped = stack.lodger("stop")
    assert "Still billed: 2 boot disks, 1 public address, the NAT gateway" in stopped.stdout
    assert power(stack, "VirtualMachine", "powerState") == ["deallocated"] * 2
    assert [node["state"] for node in stack.status()["nodes"]] == ["stopped"] * 2

    stack.lodger("start")
    assert power(stack, "VirtualMachine", "powerState") == ["running"] * 2
    stack.edit(task={"run": "another-command"}).expect_no_changes()

    stack.lodger("stop")
    stack.destroy()
    assert stack.leftovers() == []


def test_azure_tells_a_node_that_refuses_from_one_that_is_gone(stack):
    stack.configure(AZURE, pools={"main": {"count": 3, "spot": True, "on_eviction": "delete"}}).up()
    first = min(stack.records("VirtualMachine"), key=lambda vm: vm.name)
    with stack.world() as world:
        world.evict("main-2")
    first_alone = {"roles": [f"Owner@{first.id}"]}

    refused = stack.lodger("stop", ok=False, **first_alone)
    assert "main-1: " in refused.stderr
    assert "main-0: " not in refused.stderr
    assert "Stopped" not in refused.stdout
    assert power(stack, "VirtualMachine", "powerState") == ["deallocated", "running"]
    assert "gone" not in stack.lodger("status", ok=False, **first_alone).stdout

    stopped = stack.lodger("stop")
    assert "main-2 no longer exists" in stopped.stderr
    assert "Stopped 2 nodes" in stopped.stdout
    assert [node["state"] for node in stack.status()["nodes"]] == ["stopped", "stopped", "gone"]

    assert "main-1: " in stack.lodger("start", ok=False, **first_alone).stderr
    assert power(stack, "VirtualMachine", "powerState") == ["running", "deallocated"]


def addresses(nodes):
    return [node["public_ip"] for node in nodes]


def stored(stack):
    """The record as the commands read it, with no help from the cloud."""
    exported = {"deployment": {"resources": stack.state()}}
    with patch("lodger.stack.state.call_for_json", return_value=exported):
        return find_deployment(stack.root, stack.name).record


def test_gcp_has_the_new_addresses_after_start_and_applies_no_pending_edit(stack):
    settings = {**GCP, "head": "main", "pools": {"main": {}, "gpu": {"machine": "a2-ultragpu-1g"}}}
    stack.configure(settings).up()
    first = stack.outputs()
    assert "erases the local SSDs of gpu-0." in stack.lodger("stop", ok=False).stderr
    assert power(stack, "Instance", "currentStatus") == ["RUNNING"] * 2
    stack.lodger("stop", "--yes")
    assert power(stack, "Instance", "currentStatus") == ["TERMINATED"] * 2

    stack.edit(pools={"main": {"count": 2}, "gpu": None})
    started = stack.lodger("start")
    assert "changes pending" in started.stderr
    assert not writes(started)
    assert stack.outputs() == first
    live = addresses(stack.status()["nodes"])
    assert live == [node.public_ip for node in stored(stack).nodes]
    assert not set(live) & set(addresses(first["nodes"]))

    assert stack.configure(settings).lodger("start").stderr == "Starting 2 nodes.\nReading the new addresses.\n"
    outputs = stack.outputs()
    assert addresses(outputs["nodes"]) == live
    assert all(f"HostName {address}\n" in outputs["ssh_config"] for address in live)
    stack.expect_no_changes()

    stack.lodger("stop", "--yes")
    stack.destroy()
    assert stack.leftovers() == []


def test_flex_start_nodes_are_found_once_granted_and_cannot_stop(stack):
    pools = {"main": {}, "gpu": {"machine": "a3-highgpu-1g", "count": 2}}
    stack.configure(GCP, head="main", gcp={"flex_start": {"run_duration": "2h"}}, pools=pools).up()
    assert [pool["state"] for pool in stack.status()["pools_without_nodes"]] == ["queued"]

    with stack.world() as world:
        world.move_request("gpu=granted")
    assert [(node["node"], node["gpus_expected"]) for node in stack.status()["nodes"]] == [
        ("main-0", 0),
        ("gpu-0", 1),
        ("gpu-1", 1),
    ]
    assert "Flex-start nodes cannot stop: gpu" in stack.lodger("stop", ok=False).stderr
    assert sorted(power(stack, "Instance", "currentStatus")) == ["RUNNING", "RUNNING", "TERMINATED"]


def test_a_refresh_that_fails_after_start_shows_pulumis_reason(stack):
    stack.configure(GCP).up()
    failed = stack.lodger(
        "start", ok=False, roles=["roles/compute.instanceAdmin.v1@projects/my-project/zones/us-central1-a"]
    )
    assert "The nodes are running" in failed.stderr
    assert "compute.networks.get" in failed.stderr
