"""`lodger status` and `stop` after a `pulumi up` that did not finish, on the real engine against the sandbox."""

import pytest

from lodger.settings.layers import merge
from support.common import AZURE, GCP
from support.engine import kind
from support.mishaps import failing_state_reads, in_a_fresh_clone
from support.recovery import mend_local_backend, nothing_bills_unseen, running

BASES = pytest.mark.parametrize("base", [AZURE, GCP], ids=["azure", "gcp"])


def states(status):
    return [(node["node"], node["state"]) for node in status["nodes"]]


def test_a_vm_that_azure_could_not_place_shows_as_failed_and_stops(stack):
    stack.configure(AZURE, pools={"main": {"count": 2}}).up_as_far_as_it_goes(faults=["capacity:*-main-1-*"])
    assert states(nothing_bills_unseen(stack)) == [("main-0", "running"), ("main-1", "failed")]
    assert "no finished cluster" in stack.lodger("start", ok=False).stderr


def test_what_continue_on_error_left_shows_and_a_later_up_or_down_goes_on(stack):
    stack.configure(GCP, pools={"main": {"count": 2}}).up_as_far_as_it_goes(faults=["capacity:*-main-1-*"])
    assert states(nothing_bills_unseen(stack)) == [("main-0", "running")]
    stack.up()
    assert len(stack.status()["nodes"]) == 2
    stack.edit(pools={"main": {"count": 3}}).up_as_far_as_it_goes(faults=["capacity:*-main-2-*"])
    stack.lodger("down", "--yes")
    assert stack.leftovers() == []


def test_a_switch_of_cloud_that_fails_half_way_shows_and_stops_both(stack):
    stack.configure(AZURE).up()
    stack.configure(GCP).up(faults=["write:delete *"], ok=False)
    status = nothing_bills_unseen(stack)
    assert [node["machine"].startswith("Standard_") for node in status["nodes"]] == [False, True]
    assert "did not finish" in status["nodes"][1]["problem"]


def test_granted_nodes_of_a_pool_that_was_not_removed_still_show(stack):
    pools = {"main": {}, "gpu": {"machine": "a3-highgpu-1g", "count": 2}}
    stack.configure(GCP, head="main", gcp={"flex_start": {"run_duration": "2h"}}, pools=pools).up()
    with stack.world() as world:
        world.move_request("gpu=granted")
    stack.edit(pools={"gpu": {"count": 0}}).up(faults=["write:delete */instanceGroupManagers/*"], ok=False)
    assert states(stack.status()) == [("main-0", "running"), ("gpu-0", "running"), ("gpu-1", "running")]
    assert "cannot stop: gpu" in stack.lodger("stop", ok=False).stderr


@BASES
def test_a_vm_that_the_provider_forgot_shows_and_stops_once_the_user_agrees(stack, base):
    stack.configure(base).up(faults=["lost:create */instances/*", "lost:create */virtualMachines/*"], ok=False)
    # The config no longer says where it is, or that it should exist.
    stack.edit(pools={"main": None, "other": {}}, **{"zone": "us-east1-b"} if base is GCP else {"region": "eastus"})
    [node] = stack.status()["nodes"]
    assert (node["node"], node["id"]) == ("main-0", stack.records("VirtualMachine", "Instance")[0].id)
    assert "not in its state" in node["problem"]
    assert "without --yes" in stack.lodger("stop", ok=False).stderr
    assert running(stack) == [node["name"]]
    stack.lodger("stop", "--yes")
    assert running(stack) == []


@pytest.mark.parametrize(
    "base", [AZURE, merge(AZURE, {"azure": {"resource_group": "my-rg"}}), GCP], ids=["azure", "named", "gcp"]
)
def test_vms_show_and_stop_with_a_yes_when_the_state_is_lost_or_unreadable(stack, base):
    stack.configure(base, pools={"main": {"count": 2}}).up()
    with failing_state_reads(stack):
        assert states(stack.status()) == [("main-0", "running"), ("main-1", "running")]
    with in_a_fresh_clone(stack):
        # This leaves a state that holds the component and no node.
        stack.up(ok=False)
        assert states(stack.status()) == [("main-0", "running"), ("main-1", "running")]
        assert "without --yes" in stack.lodger("stop", ok=False).stderr
        assert len(running(stack)) == 2
        stack.lodger("stop", "--yes")
    assert running(stack) == []


def test_a_queued_pool_shows_when_the_state_is_lost(stack):
    pools = {"main": {}, "gpu": {"machine": "a3-highgpu-1g", "count": 2}}
    stack.configure(GCP, head="main", gcp={"flex_start": {"run_duration": "2h"}}, pools=pools).up()
    stack.pulumi("stack", "rm", "--force", "--yes")
    stack.edit()
    assert [pool["state"] for pool in stack.status()["pools_without_nodes"]] == ["queued"]
    with stack.world() as world:
        world.move_request("gpu=granted")
    assert states(stack.status()) == [("gpu-0", "running"), ("gpu-1", "running"), ("main-0", "running")]
    assert "cannot stop: gpu" in stack.lodger("stop", "--yes", ok=False).stderr


def test_a_teammates_cluster_is_not_taken_for_a_forgotten_vm(stack):
    stack.configure(GCP, name="theirs", gcp={"subnet": "ml"}).up()
    stack.pulumi("stack", "rm", "--force", "--yes")
    stack.configure(GCP, name="mine", gcp={"subnet": "ml"})
    assert "no finished cluster" in stack.lodger("stop", "--yes", ok=False).stderr
    assert len(running(stack)) == 1


def test_a_vm_that_outlived_destroy_still_shows(stack):
    stack.configure(GCP, gcp={"subnet": "ml"}).up()
    [vm] = stack.records("Instance")
    # Google's provider takes a delete operation that failed for one that worked.
    with stack.world() as world:
        world.gcp().fail_deletes(vm.id)
    stack.destroy()
    assert [node["name"] for node in stack.status()["nodes"]] == [vm.name]


@BASES
def test_a_vm_whose_create_was_killed_shows_until_a_later_up_has_made_it(stack, base):
    stack.configure(base).up(faults=["kill:create */instances/*", "kill:create */virtualMachines/*"], ok=False)
    [attributes] = stack.sandbox.folder.glob("state/.pulumi/stacks/lodger/dev.json.attrs")
    attributes.write_text("")
    assert "empty file .pulumi/stacks/lodger/dev.json.attrs" in stack.lodger("status", ok=False).stderr
    mend_local_backend(stack)
    # The state alone must tell, as it does for a program of one's own.
    stack.edit(name="another")
    assert states(nothing_bills_unseen(stack)) == [("main-0", "running")]
    [vm] = stack.records("VirtualMachine", "Instance")
    assert f"- {kind(vm.type)} {vm.name} in " in stack.lodger("status", ok=False).stderr
    with stack.world() as world:
        world.delete(vm.id)
    stack.configure(base).pulumi("cancel", "--yes")
    stack.up()
    status = stack.status()
    assert (states(status), status["interrupted"]) == ([("main-0", "running")], [])
