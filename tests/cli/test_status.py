"""What `lodger status` shows, however the last command ended."""

import json

import pytest

from lodger.cli.options import TERMINAL
from lodger.errors import Severity, Topic, select
from lodger.jobs.status import Status
from lodger.model import node_script
from lodger.sandbox.store import Store
from lodger.stack.inventory import find_inventory
from support.released import RELEASED, Released

AZURE, GCP = "azure-own-group", "gcp-moved"
CLOUDS = pytest.mark.parametrize("name", [AZURE, GCP])
SCRIPT = {"version": node_script.version(), "fingerprint": "", "problems": {}}


def answering(script=SCRIPT, **facts):
    return lambda *_, **__: {"gpus": 8, "jobs": [], "is_disk_full": False, "script": json.dumps(script), **facts}


def with_a_queued_pool(replay):
    stack = replay("gcp")
    for vm in (vm for vm in stack.vms() if "-flex-" in vm.name):
        stack.store.remove(vm)
    stack.world.move_request("flex=queued")
    return stack


def findings(stack):
    return Status.find(find_inventory(stack.files.root, "dev", None), None, TERMINAL).findings


@pytest.mark.parametrize(
    ("facts", "problems"),
    [
        ({}, []),
        ({"gpus": 0}, ["gpu-0"]),
        ({"boot": "running"}, ["head-0", "gpu-0"]),
        ({"is_disk_full": True}, ["head-0", "gpu-0"]),
    ],
)
def test_it_is_ready_only_if_no_node_has_a_problem(replay, facts, problems):
    stack = replay(AZURE)
    stack.agent = answering(**facts)
    status = stack.status(1 if problems else 0)
    assert status["ready"] == (not problems)
    assert [node["node"] for node in status["nodes"] if node["problem"]] == problems


@pytest.mark.parametrize(("script", "needs_it"), [(SCRIPT, False), (None, True), ({**SCRIPT, "version": "old"}, True)])
def test_a_missing_node_script_comes_with_the_command_that_installs_it(replay, script, needs_it):
    stack = replay(AZURE)
    stack.agent = answering(script)
    assert ("lodger run dev --pool head --pool gpu --skip-setup" in stack.lodger("status").stderr) is needs_it


@CLOUDS
def test_a_node_that_is_stopped_or_gone_comes_with_its_command(replay, name):
    stack = replay(name)
    stack.lodger("stop", "--yes")
    stack.store.remove(stack.record("gpu-0"))
    assert (stack.states()["head-0"], stack.states()["gpu-0"]) == ("stopped", "gone")
    said = stack.lodger("status", status=1).stderr
    assert "run: lodger start dev" in said
    assert "run: pulumi up --refresh --stack dev" in said


@pytest.mark.parametrize("has_client", [True, False])
def test_a_cloud_that_cannot_be_asked_makes_no_node_gone(replay, has_client):
    stack = replay(AZURE)
    stack.without_rights("*/read")
    if not has_client:
        (stack.bin / "az").unlink()
    assert set(stack.states().values()) == {"unknown"}


def test_a_queued_pool_shows_its_request_and_then_its_nodes(replay):
    stack = with_a_queued_pool(replay)
    stack.agent = answering()
    assert [pool["state"] for pool in stack.status()["pools_without_nodes"]] == ["queued"]
    stack.world.move_request("flex=granted")
    nodes = [(node["node"], node["gpus_expected"]) for node in stack.status(0)["nodes"]]
    assert nodes == [("head-0", 0), ("flex-0", 8), ("flex-1", 8), ("near-0", 0)]


def lose_a_vm(stack):
    stack.unfinish()
    stack.forget("gpu-0")


def kill_and_rename(stack):
    """The state alone must tell, as it does for a program of one's own."""
    stack.unfinish()
    stack.kill_during("gpu-0")
    stack.files.edit(name="another", unique_id="another")


def lose_a_vm_and_its_config(stack):
    lose_a_vm(stack)
    stack.files.edit(name="another", unique_id="another", pools={"gpu": None})


def make_unreadable(stack):
    stack.state = None


def clone_afresh(stack):
    stack.state = {}


def clone_with_a_mistake(stack):
    stack.state = {}
    stack.files.edit(pools={"head": {"count": -1}})


MISHAPS = [
    lambda stack: stack.unfinish(),
    lose_a_vm,
    kill_and_rename,
    lose_a_vm_and_its_config,
    make_unreadable,
    clone_afresh,
    clone_with_a_mistake,
]


@pytest.mark.parametrize("name", [AZURE, "azure-moved", GCP])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_nothing_bills_unseen(replay, name, mishap):
    stack = replay(name)
    mishap(stack)
    nodes = stack.status()["nodes"]
    assert sorted(node["name"] for node in nodes if node["state"] == "running") == stack.running()
    assert {node["node"] for node in nodes} >= {"head-0", "gpu-0"}
    stack.lodger("stop", "--yes")
    assert stack.running() == []


@CLOUDS
def test_a_vm_beside_a_finished_cluster_is_marked_and_keeps_it_from_being_ready(replay, name):
    stack = replay(name)
    stack.agent = answering()
    stack.cluster["nodes"] = [node for node in stack.cluster["nodes"] if node["pool"] == "head"]
    assert "gpu-0 (stray)" in stack.lodger("status", status=1).stdout
    vm = stack.forget("gpu-0")
    assert vm.id in stack.lodger("status", status=1).stderr


def test_the_nodes_of_the_stacks_other_cluster_are_not_taken_for_leftovers(replay):
    stack, other = replay(AZURE), json.dumps(Released("azure-existing-group").exported["deployment"]["resources"][2:])
    stack.state["resources"] += json.loads(other.replace("::cluster", "::other"))
    stack.store.records |= Store.load(RELEASED / "azure-existing-group").records
    stack.cluster["name"] = "mine"
    stack.lodger("stop", "--yes", "--cluster", "mine")
    assert len(stack.running()) == 2


def test_a_switch_of_cloud_that_failed_half_way_shows_and_stops_both(replay):
    stack = replay(GCP)
    stack.state["resources"] += Released(AZURE).exported["deployment"]["resources"][1:]
    stack.store.records |= Store.load(RELEASED / AZURE).records
    assert sorted(node["name"] for node in stack.status()["nodes"]) == stack.running()
    stack.lodger("stop", "--yes")
    assert stack.running() == []


@pytest.mark.parametrize("lost", ["record", "state"])
def test_a_queued_pool_shows_although_the_record_or_the_state_lacks_it(replay, lost):
    stack = with_a_queued_pool(replay)
    if lost == "record":
        stack.cluster["queued_pools"] = []
    else:
        stack.state = {}
    assert [pool["state"] for pool in stack.status()["pools_without_nodes"]] == ["queued"]
    stack.world.move_request("flex=granted")
    assert stack.states() == dict.fromkeys(["head-0", "near-0", "flex-0", "flex-1"], "running")
    assert "cannot stop: flex" in stack.lodger("stop", "--yes", status=1).stderr


@CLOUDS
def test_a_killed_create_is_listed_until_a_later_up_has_made_it(replay, name):
    stack = replay(name)
    entry = stack.entry("gpu-0")
    vm = stack.kill_during("gpu-0")
    [interrupted] = stack.status()["interrupted"]
    assert vm.name in interrupted
    assert "pulumi refresh --clear-pending-creates --stack dev" in stack.lodger("status", status=1).stderr
    stack.state["resources"].append(entry)
    assert stack.status()["interrupted"] == []


def test_what_is_in_the_config_alone_is_warned_of(replay):
    stack = replay("azure-by-hand")
    before = findings(stack)
    stack.files.edit(pools={"store": {"disks": {"logs": {"keep": True}}}}, auto_stop={"at": "19:00"})
    added = [each.path for each in select(findings(stack), Severity.WARNING) if each not in before]
    assert ("auto_stop", "at") in added
    assert ("pools", "store", "disks", "logs", "keep") in added
    assert [each["armed"] for each in stack.status()["auto_stop"]] == [False]


def test_it_gives_the_edit_that_makes_a_released_spot_pool_safe(replay):
    found = select(findings(replay("gcp-by-hand")), Severity.WARNING, Topic.EXISTING_NODES)
    assert ("pools", "spot", "on_eviction") in [each.path for each in found]
