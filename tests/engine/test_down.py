"""`lodger down` through the engine: what it refuses, what it waits for, and what it says is left."""

import json
import re
from dataclasses import replace

import pytest

from lodger.sandbox.store import Record
from lodger.settings.layers import merge
from support.common import AZURE, GCP, pool
from support.edits import DATA
from support.engine import writes
from support.mishaps import agreeing_late, failing_state_reads, in_a_fresh_clone
from support.recovery import mend_local_backend, running

BASES = {"azure": merge(AZURE, {"unique_id": "abc123"}), "gcp": merge(GCP, {"unique_id": "abc123"})}
IN_NAMED_GROUP = merge(BASES["azure"], {"azure": {"resource_group": "my-rg"}})
AS_A_GUEST = {"azure": IN_NAMED_GROUP, "gcp": merge(BASES["gcp"], {"gcp": {"subnet": "ml"}})}
LOGS = {"gb": 10, "path": "/logs", "keep": False}
CLOUDS = pytest.mark.parametrize("cloud", BASES)
NOTHING = "Nothing is left in the cloud."


def role_without(stack, *permissions):
    file = stack.root / "role.json"
    file.write_text(json.dumps({"actions": ["*"], "notActions": permissions}))
    return [str(file)]


@CLOUDS
def test_down_asks_then_leaves_nothing_and_is_safe_twice(stack, cloud):
    stack.configure(BASES[cloud], **pool(count=2)).up()
    asked = stack.lodger("down", ok=False)
    assert "The node main-1 is deleted" in asked.stderr
    assert "pass --yes" in asked.stderr
    assert not any(call.is_write for call in asked.calls)

    done = stack.lodger("down", "--yes")
    assert NOTHING in done.stderr
    assert stack.cloud.records == {}

    # With nothing to lose there is no question.
    again = stack.lodger("down")
    assert "holds nothing to destroy" in again.stderr
    assert NOTHING in again.stderr
    assert not writes(again)

    refused = stack.lodger("down", roles=role_without(stack, "compute.routers.list", "*/resourceGroups/read"))
    assert "could not tell what is left of the r" in refused.stderr
    assert NOTHING not in refused.stderr


@CLOUDS
def test_a_kept_disk_is_listed_with_its_cost_also_when_the_cloud_will_not_list(stack, cloud):
    disks = {"data": {**DATA, "keep": True}, "logs": LOGS}
    stack.configure(AS_A_GUEST[cloud], **pool(disks=disks)).up()
    [disk] = (each for each in stack.records("Disk") if "-data-data-" in each.name)
    command = {
        "azure": f"az disk delete --ids {disk.id}",
        "gcp": f"gcloud compute disks delete {disk.name} --project=my-project --zone=us-central1-a",
    }[cloud]

    # An Azure caller who may destroy may also list.
    blind = stack.lodger("down", "--yes", roles=role_without(stack, "compute.disks.list"))
    assert stack.leftovers() == [disk.id]

    # The state has forgotten the disk by now, so this is the cloud's word.
    seeing = stack.lodger("down")
    assert "Nothing else is left in the cloud." in seeing.stderr
    assert blind.stdout.endswith(seeing.stdout)
    heading, line, delete = seeing.stdout.splitlines()
    assert heading.startswith("Kept")
    assert re.match(rf"  - disk {disk.name}: 100 GB, .*\$\d", line)
    assert delete.strip() == command


@CLOUDS
def test_what_the_state_lacks_is_listed_and_other_peoples_things_are_not(stack, cloud):
    stack.configure(AS_A_GUEST[cloud], **pool(disks={"logs": LOGS})).up(ok=False, faults=["lost:create *-data-logs-*"])
    [disk] = stack.records("Disk")
    with stack.world() as world:
        # A teammate's stack of the same name, with another unique_id.
        world.store.put(replace(disk, id=f"{disk.id[:-6]}zzzzzz", foreign=True))

    done = stack.lodger("down", "--yes", ok=False)
    assert done.exit_status == 1
    assert done.stdout.startswith("Left, although it should have gone")
    assert re.findall(r"^  - disk (.+?):", done.stdout, re.MULTILINE) == [disk.name]
    assert "is left in the cloud" not in done.stderr
    assert "Look before you delete" in done.stderr
    assert stack.leftovers() == [disk.id]


def test_a_generated_group_with_a_strangers_resource_goes_only_once_it_is_empty(stack):
    stack.configure(BASES["azure"]).up()
    [group], [vm] = stack.records("ResourceGroup"), stack.records("VirtualMachine")
    # It has the VM's name, as a person's snapshot may well have.
    theirs = f"{group.id}/providers/Microsoft.Compute/snapshots/{vm.name}"
    with stack.world() as world:
        world.store.put(Record(f"{vm.id}/extensions/from-a-policy", "existing", parent=vm.key, foreign=True))
        world.store.put(Record(theirs, "existing", parent=group.key, foreign=True))

    assert f"{group.name} stays, and costs nothing. It holds {vm.name}." in stack.lodger("down", "--yes").stderr
    # This role sees no snapshots, so Azure's list looks clean.
    unsure = stack.lodger("down", roles=role_without(stack, "Microsoft.Compute/snapshots/*"))
    assert "it may not be empty" in unsure.stderr
    assert stack.cloud.records.keys() == {group.key, theirs.lower()}

    with stack.world() as world:
        world.store.remove(world.store.get(theirs))
    # The state has forgotten the group by now, and the config names another region.
    assert f"Deleted the resource group {group.name}" in stack.edit(region="eastus").lodger("down").stderr
    assert stack.cloud.records == {}


@CLOUDS
def test_keep_and_protect_hold_as_soon_as_they_are_in_the_file(stack, cloud):
    stack.configure(BASES[cloud], **pool(disks={"data": {**DATA, "keep": False}, "logs": LOGS})).up()
    [disk] = (each for each in stack.records("Disk") if "-data-data-" in each.name)
    refused = stack.edit(protect=True).lodger("down", "--yes", ok=False)
    assert "is protected" in refused.stderr
    assert not writes(refused)

    done = stack.edit(protect=False, **pool(count=0, disks={"data": {"keep": True}})).lodger("down", "--yes")
    assert f"{disk.name} leaves the stack. It is kept" in done.stderr
    assert stack.leftovers() == [disk.id]


def test_a_mistake_in_the_file_hides_no_node_and_loses_no_disk(stack):
    stack.configure(BASES["azure"], **pool(disks={"logs": LOGS})).up()
    [disk] = (each for each in stack.records("Disk") if "-data-" in each.name)
    stack.edit(**pool(keep=True))
    assert [node["state"] for node in stack.status()["nodes"]] == ["running"]
    with in_a_fresh_clone(stack):
        assert [node["state"] for node in stack.status()["nodes"]] == ["running"]
    stack.lodger("stop", "--yes")
    assert running(stack) == []
    assert "pools.main.keep" in stack.lodger("down", "--yes").stderr
    assert stack.leftovers() == [disk.id]


def test_a_yes_covers_neither_an_edit_nor_another_persons_up_since_the_question(stack):
    cluster = merge(BASES["gcp"], pool(disks={"logs": LOGS}))
    stack.configure(cluster).up()
    for act, refusal in (
        (lambda other: other.write(merge(cluster, pool(disks={"logs": {"keep": True}}))), "settings were edited"),
        (lambda other: other.write(merge(cluster, {"protect": True})), "is protected"),
        (lambda other: other.up_with(merge(cluster, pool(count=2))), "has changed the stack"),
    ):
        outcome = agreeing_late(stack, "down", act)
        assert (outcome.exit_status, writes(outcome)) == (1, {})
        assert refusal in outcome.stderr
    assert agreeing_late(stack, "down", lambda _: None).exit_status == 0
    assert stack.cloud.records == {}


def test_without_a_state_down_lists_what_has_the_stacks_names_and_deletes_nothing(stack):
    stack.configure(BASES["azure"]).up()
    [vm] = stack.nodes()
    for mishap in (failing_state_reads, in_a_fresh_clone):
        with mishap(stack):
            outcome = stack.lodger("down", "--yes", ok=False)
        assert f"  - VM {vm}\n" in outcome.stdout
        assert not writes(outcome)


@pytest.mark.parametrize(
    ("cloud", "fault", "then"),
    [("azure", "kill", "launch"), ("gcp", "kill", "launch"), ("gcp", "kill", "down"), ("azure", "lost", "down")],
)
def test_a_replacement_that_pulumi_never_heard_back_from_is_repaired(stack, cloud, fault, then):
    stack.configure(BASES[cloud], **pool(disks={"logs": LOGS})).up()
    stack.edit(**pool(disk_gb=100)).up(ok=False, faults=[f"{fault}:create dev-main-0-??????"])
    mend_local_backend(stack)
    made = stack.nodes()
    assert len(made) == 1
    if then == "launch":
        stack.lodger("launch", "--yes")
        assert stack.nodes() == made
        stack.expect_no_changes()
    stack.lodger("down", "--yes")
    assert stack.cloud.records == {}


def test_a_stack_file_that_pulumi_cannot_parse_blocks_neither_start_nor_down(stack):
    stack.configure(BASES["gcp"], **pool(disks={"logs": LOGS})).up()
    [disk] = stack.records("Disk")
    file = stack.sandbox.workspace.mirrored_project().stack_path(stack.name)
    file.write_text(f"{file.read_text()}  broken: [\n")
    assert "lodger ssh dev --config" in stack.lodger("start").stderr
    assert re.search(rf"{file.name}:\d", stack.lodger("down", "--yes").stderr)
    assert stack.leftovers() == [disk.id]


def test_a_reserved_nic_is_waited_out_and_a_named_group_is_never_in_question(stack):
    stack.configure(IN_NAMED_GROUP).up(ok=False, faults=["quota"])
    theirs = {key for key, each in stack.cloud.records.items() if each.foreign}
    assert any("/storageaccounts/" in key for key in theirs)

    done = stack.lodger("down", "--yes", faults=["reserved"])
    refusals = [call.refused for call in done.calls if call.verb == "delete" and "/networkInterfaces/" in call.id]
    assert [each and "NicReservedForAnotherVm" in each for each in refusals] == [True, None]
    assert "180 seconds. Waiting" in done.stderr
    assert NOTHING in done.stderr
    assert stack.cloud.records.keys() == theirs


@pytest.mark.parametrize(
    ("cloud", "made"),
    [("azure", "*/virtualMachines/*"), ("azure", "lodger-dev-*"), ("gcp", "*/instances/*")],
)
def test_nothing_is_left_after_a_killed_up(stack, cloud, made):
    stack.configure(BASES[cloud]).up(ok=False, faults=[f"kill:create {made}"])
    done = stack.lodger("down", "--yes")
    assert ("It is now in the state" in done.stderr) == ("/" in made)
    assert NOTHING in done.stderr
    assert stack.cloud.records == {}
    assert not json.loads(stack.pulumi("stack", "export").stdout)["deployment"].get("pending_operations")


@CLOUDS
def test_a_vm_that_could_be_a_teammates_is_named_when_it_blocks_the_destroy(stack, cloud):
    stack.configure(BASES[cloud], unique_id=None).up(ok=False, faults=["kill:create dev-main-0-??????"])
    [vm] = stack.nodes()
    blocked = stack.lodger("down", "--yes", ok=False)
    assert re.findall(r"^  - (.+)", blocked.stdout, re.MULTILINE) == [f"VM {vm}"]
    assert "no unique_id" in blocked.stderr
    [record] = stack.records("VirtualMachine", "Instance")

    with stack.world() as world:
        world.store.remove(record)
    assert NOTHING in stack.lodger("down", "--yes").stderr
    assert stack.leftovers() == []
