"""`lodger launch` in the sandbox: where it goes, when it stays, and what it leaves."""

import re

import pytest

from lodger.settings.layers import merge
from support.common import AZURE, GCP
from support.engine import writes
from support.mishaps import agreeing_late

ZONAL_AZURE = merge(AZURE, {"region": "eastus", "zone": "1", "azure": {"resource_group": "my-rg"}})
DISKS = {"pools": {"main": {"disks": {"data": {"gb": 64, "path": "/data", "keep": True}}}}}


def written(stack):
    """The cluster in the sandbox's copy of the stack file."""
    return stack.sandbox.workspace.mirrored_project().read_stack(stack.name).data["config"]["lodger:cluster"]


def places_of(stack):
    vms = [vm.inputs for vm in stack.records("VirtualMachine", "Instance")]
    return {vm.get("zone") or "-".join([vm["location"], *vm.get("zones", ())]) for vm in vms}


def tried(outcome):
    return [line.removeprefix("==> ") for line in outcome.stderr.splitlines() if line.startswith("==> ")]


@pytest.mark.parametrize(
    ("cluster", "fallbacks", "faults", "end"),
    [
        (
            GCP,
            [{"zone": "us-central1-b"}, {"region": "us-east4", "zone": "us-east4-c"}],
            ["capacity@us-central1-a", "capacity@us-central1-b"],
            "us-east4-c",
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
    assert places_of(stack) == {end}
    stack.expect_no_changes()
    stack.lodger("down", "--yes")
    assert not stack.leftovers()


@pytest.mark.parametrize(
    ("cluster", "faults", "kill", "end"),
    [
        # The first node of each fits, so that there is one to delete before the move.
        (GCP, ["capacity@us-central1-a:*-main-1-*", "capacity@us-central1-b"], "delete *-main-0-*", "us-central1-c"),
        (ZONAL_AZURE, ["capacity@eastus-1", "capacity@eastus-2"], "delete *-main-0-*", "eastus-3"),
    ],
    ids=["gcp", "azure"],
)
def test_goes_on_after_it_was_killed_between_two_places(stack, cluster, faults, kill, end):
    stack.configure(cluster, pools={"main": {"count": 2}})
    assert len(tried(stack.lodger("launch", "--yes", faults=[*faults, f"kill:{kill}"], ok=False))) == 1
    outcome = stack.lodger("launch", "--yes", faults=faults)
    assert "Removing the lock" in outcome.stderr
    assert places_of(stack) == {end}
    stack.expect_no_changes()
    stack.lodger("down", "--yes")
    assert not stack.leftovers()


@pytest.mark.parametrize(
    ("cluster", "region", "count"), [(GCP, "us-central1", 4), (ZONAL_AZURE, "eastus", 3)], ids=["gcp", "azure"]
)
def test_when_all_places_fail_nothing_bills_and_the_file_is_as_it_was(stack, cluster, region, count):
    stack.configure(merge(cluster, DISKS))
    outcome = stack.lodger("launch", "--yes", faults=[f"capacity@{region}"], ok=False)
    assert outcome.exit_status == 1
    assert outcome.stderr.partition("No place took the cluster")[2].count(": no capacity") == count
    assert writes(outcome)["create Disk"] == count
    assert not stack.leftovers()
    assert "stays, and bills" not in outcome.stderr
    assert written(stack) == stack.config["lodger:cluster"]


def test_a_fallback_may_name_another_subnet(stack):
    subnet = "projects/host/regions/{}/subnetworks/ml".format
    there = {"zone": "us-east4-c", "gcp": {"subnet": subnet("us-east4")}}
    stack.configure(GCP, gcp={"subnet": subnet("us-central1")}, fallbacks=[there])
    outcome = stack.lodger("launch", "--yes", faults=["capacity@us-central1"])
    assert [vm.uses for vm in stack.records("Instance")] == [[subnet("us-east4")]]
    assert "An administrator may have to act first" in outcome.stderr


def test_a_registration_that_up_has_proved_needs_no_administrator(stack):
    outcome = stack.configure(AZURE, auto_stop={"at": "19:00"}).lodger("launch", "--yes")
    assert stack.outputs()["admin_commands"] == ["az provider register --namespace Microsoft.DevTestLab"]
    assert "may have to act first" not in outcome.stderr


def test_a_quota_of_zero_skips_the_regions_other_zones_and_writes_nothing(stack):
    outcome = stack.configure(GCP).lodger("launch", "--yes", faults=["quota@us-central1"], ok=False)
    assert tried(outcome) == ["us-central1-a"]
    assert not writes(outcome)
    assert "us-central1-f: not enough quota" in outcome.stderr
    assert "stays, and bills" not in outcome.stderr
    assert "unhandled error" not in outcome.stderr


def test_any_other_error_ends_the_search_and_says_what_bills(stack):
    outcome = stack.configure(GCP).lodger("launch", "--yes", faults=["write:create *-main-0-*"], ok=False)
    assert tried(outcome) == ["us-central1-a"]
    assert "The sandbox was told to fail" in outcome.stderr
    assert "lodger down dev" in outcome.stderr


def test_a_stack_that_has_been_up_never_moves_and_says_what_an_edit_loses(stack):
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


def test_a_yes_does_not_cover_a_node_that_a_teammate_made_during_the_question(stack):
    stack.configure(GCP)
    outcome = agreeing_late(stack, "launch", lambda meanwhile: meanwhile.up_with(merge(GCP, DISKS)))
    assert "Another command has changed the stack" in outcome.stderr
    assert not writes(outcome)
    assert stack.nodes()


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


def test_starts_stopped_nodes(stack):
    stack.configure(AZURE).up()
    stack.lodger("stop")
    outcome = stack.lodger("launch", "--yes")
    assert "These stopped nodes are started: main-0" in outcome.stderr
    assert "Started 1 node." in outcome.stderr
    assert outcome.stdout == ""
    assert [vm.state["powerState"] for vm in stack.records("VirtualMachine")] == ["running"]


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
