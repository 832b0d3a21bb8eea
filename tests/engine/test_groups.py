"""Moves between a generated, a named but missing, and an existing resource group."""

from itertools import product

import pytest

from lodger.azure.resources.group import generated_name
from lodger.model.names import StackId
from lodger.planner.resolve import resolve
from lodger.settings.layers import Layer, merge
from support.common import AZURE, ROOT
from support.engine import kind, writes
from support.many import Many
from support.mishaps import add_storage_account
from support.released import released_stack

# Every pair, each followed by the second again in capitals, and then by the first again.
KINDS = (None, "Missing", "Other-Missing", "existing", "generated")
MOVES = [
    (first, second, second and second.upper(), first)
    for first, second in product(KINDS, repeat=2)
    if first != second and first not in ("generated", "Other-Missing") and (first or second != "Other-Missing")
]


def generated(component="cluster"):
    return generated_name(resolve([Layer("test", AZURE)], StackId("lodger", "dev", component), ROOT))


def group_name(index, written):
    """Each case has groups of its own."""
    if written and written.lower() == "generated":
        return generated(f"c{index}").upper() if written.isupper() else generated(f"c{index}")
    return written and f"{written}-{index}"


@pytest.mark.engine
def test_no_move_deletes_a_group(tmp_path):
    moves = [[group_name(index, each) for each in move] for index, move in enumerate(MOVES)]
    stack = Many(tmp_path, roles=["Contributor"])
    absent = [name for move in moves for name in move if name and "existing" not in name.lower()]
    stack.conditions["absent"] = absent
    for step in range(4):
        clusters = {
            f"c{index}": merge(AZURE, {"azure": {"resource_group": move[step]}}) for index, move in enumerate(moves)
        }
        outcome = stack.declare(clusters).up()
        present = {record.name.lower() for record in stack.records("ResourceGroup")}
        assert {name.lower() for move in moves for name in move[: step + 1] if name} <= present
        if step == 2:
            assert not any(call.is_write for call in outcome.calls), "a change of letter case changes nothing"
    stack.destroy()
    used = {(name or generated(f"c{index}")).lower() for index, move in enumerate(moves) for name in move}
    assert {record.name.lower() for record in stack.records("ResourceGroup")} == used
    assert all("/providers/" not in leftover for leftover in stack.leftovers())
    assert not any(call.is_write and kind(call.type) == "ResourceGroup" and "existing" in call.id for call in stack.log)


@pytest.mark.smoke
def test_a_generated_group_that_was_named_survives_a_new_region_destroy_and_another_up(stack):
    stack.conditions = {"roles": ["Contributor"]}
    stack.configure(AZURE).up()
    [group] = stack.records("ResourceGroup")
    stack.edit(azure={"resource_group": generated()}, region="eastus").up()
    stack.destroy()
    stack.up()
    stack.destroy()
    assert stack.records("ResourceGroup") == [group]


def test_what_shares_a_generated_group_survives_destroy_and_moves_and_the_group_is_taken_up_again(stack):
    stack.conditions = {"roles": ["Contributor"]}
    stack.configure(AZURE).up()
    [group] = stack.records("ResourceGroup")
    theirs = add_storage_account(stack, group)
    stack.destroy()
    assert stack.cloud.records.keys() == {group.key, theirs.lower()}
    stack.edit(tags={"team": "ml"}).up()
    assert writes(stack.up()) == {"update ResourceGroup": 1}
    stack.edit(region="eastus").up()
    stack.edit(region=AZURE["region"]).up()
    assert [vm.parent for vm in stack.records("VirtualMachine")] == [group.key]
    stack.expect_no_changes()
    assert stack.cloud.get(theirs)


@pytest.mark.engine
def test_a_released_stacks_generated_group_is_retained_in_place_before_the_cluster_may_leave_it(tmp_path):
    stack = released_stack(tmp_path, "azure-own-group")
    [group] = stack.records("ResourceGroup")
    theirs, file = add_storage_account(stack, group), stack.project.stack_path(stack.name)
    released = file.read_text()
    stack.edit(unique_id="moved")
    stopped = stack.up(ok=False)
    assert "azure.resource_group: " in stopped.stdout
    assert not any(call.is_write for call in stopped.calls)
    file.write_text(released)
    stack.up()
    stack.destroy()
    assert stack.cloud.get(theirs)


@pytest.mark.parametrize("target", ["new", pytest.param("my-rg", marks=pytest.mark.sweep)])
def test_a_failed_move_out_of_a_generated_group_can_be_taken_back_or_finished(stack, target):
    stack.conditions = {"roles": ["Contributor"], "absent": ["new"]}
    # Without a unique id, a group that the stack has left could be a teammate's, and down would leave it.
    stack.configure(AZURE, unique_id="abc123").up()
    nodes, move = stack.nodes(), {"azure": {"resource_group": target}}
    stack.edit(**move).up(faults=["write:create *-vnet-*"], ok=False)
    stack.configure(AZURE, unique_id="abc123").up()
    assert stack.nodes() == nodes
    stack.edit(**move).up(faults=["write:create *-vnet-*"], ok=False)
    stack.up()
    stack.expect_no_changes()
    stack.lodger("down", "--yes")
    assert [each.name for each in stack.records("ResourceGroup")] == [target]
