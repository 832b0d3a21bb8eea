"""`lodger launch` in the sandbox: where it goes, when it stays, and what it leaves."""

import re

import pytest

from lodger.settings.layers import merge
from support.common import AZURE, GCP
from support.engine import writes

ZONAL_AZURE = merge(AZURE, {"region": "eastus", "zone": "1", "azure": {"resource_group": "my-rg"}})
DISKS = {"pools": {"main": {"disks": {"data": {"gb": 64, "path": "/data", "keep": True}}}}}


def written(stack):
    """Returns the config in the sandbox's copy of the stack file."""
    return stack.sandbox.workspace.mirrored_project().read_stack(stack.name).data["config"]


def places_of(stack):
    vms = [vm.inputs for vm in stack.records("VirtualMachine", "Instance")]
    return {vm.get("zone") or "-".join([vm["location"], *vm.get("zones", ())]) for vm in vms}


def tried(outcome):
    return [line.removeprefix("==> ") for line in outcome.stderr.splitlines() if line.startswith("==> ")]


@pytest.mark.parametrize(
    ("cluster", "fallbacks", "faults", "end"),
    [
        pytest.param(
            GCP,
            [{"zone": "us-central1-b"}, {"region": "us-east4", "zone": "us-east4-c"}],
            ["capacity@us-central1-a", "capacity@us-central1-b"],
            "us-east4-c",
            marks=pytest.mark.smoke,
        ),
        (
            AZURE,
            [{"region": "eastus"}, {"region": "westus2", "zone": "2"}],
            ["capacity@westus", "quota@eastus"],
            "westus2-2",
        ),
    ],
    ids=["gcp", "azure"],
)
def test_gets_past_two_full_places_and_plain_pulumi_agrees(stack, cluster, fallbacks, faults, end):
    stack.configure(cluster, fallbacks=fallbacks, pools={"main": {"count": 2}})
    outcome = stack.lodger("launch", "--yes", faults=faults)
    assert len(tried(outcome)) == 3
    # One network for each region that was written to.
    assert writes(outcome)["create Network"] + writes(outcome)["create VirtualNetwork"] == 2
    assert "unhandled error" not in outcome.stderr
    assert places_of(stack) == {end}
    assert written(stack)["lodger:cluster"] == stack.config["lodger:cluster"]
    stack.expect_no_changes()
    stack.lodger("down", "--yes")
    assert not stack.leftovers()


@pytest.mark.smoke
def test_goes_on_after_it_was_killed_between_two_places(stack):
    # The first node fits, so that there is one to delete before the move.
    faults = ["capacity@us-central1-a:*-main-1-*", "capacity@us-central1-b"]
    stack.configure(GCP, pools={"main": {"count": 2}})
    assert len(tried(stack.lodger("launch", "--yes", faults=[*faults, "kill:delete *-main-0-*"], ok=False))) == 1
    outcome = stack.lodger("launch", "--yes", faults=faults)
    assert "Removing the lock" in outcome.stderr
    assert places_of(stack) == {"us-central1-c"}
    stack.expect_no_changes()
    stack.lodger("down", "--yes")
    assert not stack.leftovers()


def test_when_all_places_fail_nothing_bills_and_the_file_is_as_it_was(stack):
    stack.configure(merge(ZONAL_AZURE, DISKS))
    outcome = stack.lodger("launch", "--yes", faults=["capacity@eastus"], ok=False)
    assert outcome.exit_status == 1
    assert outcome.stderr.partition("No place took the cluster")[2].count(": no capacity") == 3
    assert writes(outcome)["create Disk"] == 3
    assert not stack.leftovers()
    assert "stays, and bills" not in outcome.stderr
    assert written(stack) == stack.config


def test_a_stack_that_has_been_up_never_moves_says_what_an_edit_loses_and_starts_its_nodes(stack):
    stack.configure(GCP, pools={"main": {"count": 2}}).up()
    nodes = stack.nodes()
    outcome = stack.lodger("launch", "--set", "pools.main.count=3", "-y", faults=["capacity@us-central1-a"], ok=False)
    assert tried(outcome) == ["us-central1-a"]
    assert "stays where it is, because it has been up here" in outcome.stderr
    assert stack.nodes() == nodes

    before = written(stack)
    outcome = stack.lodger("launch", "--set", "pools.main.count=1", "--set", "pools.main.spot=true", ok=False)
    assert "The node main-0 is replaced" in outcome.stderr
    assert "The node main-1 is deleted" in outcome.stderr
    assert "there may be no capacity" in outcome.stderr
    assert "pass --yes" in outcome.stderr
    assert not writes(outcome)
    assert written(stack) == before

    stack.lodger("stop")
    outcome = stack.lodger("launch", "--yes")
    assert "These stopped nodes are started: main-0, main-1" in outcome.stderr
    assert outcome.stdout == ""
    assert {node["state"] for node in stack.status()["nodes"]} == {"running"}


def test_a_kept_disk_holds_the_stack_in_its_zone_and_survives_the_failure(stack):
    stack.configure(merge(GCP, DISKS), fallbacks=[{"zone": "us-east4-c"}]).up()
    assert re.search(r"kept +Disk", stack.lodger("down", "--yes").stderr)
    kept = stack.leftovers()
    # The first is refused by the cloud, and the second by the live checks, before any resource is declared.
    for fault in ("capacity@us-central1-a", "quota@us-central1"):
        outcome = stack.lodger("launch", "--yes", faults=[fault], ok=False)
        assert tried(outcome) == ["us-central1-a"]
        assert "because a data disk that it kept is here" in outcome.stderr
        assert "set fallbacks" not in outcome.stderr
        assert stack.leftovers() == kept != []


@pytest.mark.parametrize("cluster", [GCP, ZONAL_AZURE], ids=["gcp", "azure"])
def test_takes_up_what_a_killed_launch_was_creating(stack, cluster):
    stack.configure(cluster, unique_id="mine")
    for name in ("*net-*", "*-main-0-??????"):
        stack.lodger("launch", "--yes", faults=[f"kill:create {name}"], ok=False)
    nodes = stack.nodes()
    assert "It is now in the state" in stack.lodger("launch", "--yes").stderr
    assert stack.nodes() == nodes != {}
    stack.expect_no_changes()
    stack.destroy()
    assert not stack.leftovers()
