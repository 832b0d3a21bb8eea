"""What `lodger down` needs of the engine: edits of the state, the repair of a killed run, and the cloud's errors."""

import json
import re

import pytest

from lodger.settings.layers import merge
from support.common import AZURE, GCP, pool
from support.edits import DATA
from support.recovery import mend_local_backend

BASES = {"azure": merge(AZURE, {"unique_id": "abc123"}), "gcp": merge(GCP, {"unique_id": "abc123"})}
IN_NAMED_GROUP = merge(BASES["azure"], {"azure": {"resource_group": "my-rg"}})
LOGS = {"gb": 10, "path": "/logs", "keep": False}
NOTHING = "Nothing is left in the cloud."


@pytest.mark.smoke
def test_down_applies_a_keep_and_lists_what_the_provider_forgot(stack):
    disks = {"data": {**DATA, "keep": False}, "logs": LOGS, "lost": {**LOGS, "path": "/lost"}}
    stack.configure(BASES["azure"], **pool(disks=disks)).up_as_far_as_it_goes(faults=["lost:create *-data-lost-*"])
    [kept], [lost] = (
        [each for each in stack.records("Disk") if f"-data-{name}-" in each.name] for name in ("data", "lost")
    )
    done = stack.edit(**pool(disks={"data": {"keep": True}})).lodger("down", "--yes", ok=False)
    assert re.findall(r"^  - disk (.+?):", done.stdout, re.MULTILINE) == [kept.name, lost.name]
    assert sorted(stack.leftovers()) == [kept.id, lost.id]


@pytest.mark.parametrize(
    ("cloud", "fault", "then"),
    [
        ("azure", "kill", "launch"),
        ("gcp", "kill", "down"),
        ("azure", "lost", "down"),
        pytest.param("gcp", "kill", "launch", marks=pytest.mark.sweep),
    ],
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


def test_a_stack_file_that_pulumi_cannot_parse_blocks_down_but_not_start(stack):
    stack.configure(BASES["gcp"], **pool(disks={"logs": LOGS})).up()
    before = stack.leftovers()
    file = stack.sandbox.workspace.mirrored_project().stack_path(stack.name)
    file.write_text(f"{file.read_text()}  broken: [\n")
    assert "lodger ssh dev --config" in stack.lodger("start").stderr
    assert re.search(rf"{file.name}:\d", stack.lodger("down", "--yes", ok=False).stderr)
    assert stack.leftovers() == before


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
    [
        ("azure", "*/virtualMachines/*"),
        pytest.param("azure", "lodger-dev-*", marks=pytest.mark.sweep),
        pytest.param("gcp", "*/instances/*", marks=pytest.mark.sweep),
    ],
)
def test_nothing_is_left_after_a_killed_up(stack, cloud, made):
    stack.configure(BASES[cloud]).up(ok=False, faults=[f"kill:create {made}"])
    done = stack.lodger("down", "--yes")
    assert ("It is now in the state" in done.stderr) == ("/" in made)
    assert NOTHING in done.stderr
    assert stack.cloud.records == {}
    assert not json.loads(stack.pulumi("stack", "export").stdout)["deployment"].get("pending_operations")
