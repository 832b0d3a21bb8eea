"""`lodger status` and `stop` after a `pulumi up` that did not finish, on the real engine against the sandbox."""

import pytest

from support.common import AZURE, GCP
from support.engine import kind
from support.recovery import mend_local_backend, nothing_bills_unseen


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


@pytest.mark.parametrize(
    "base", [pytest.param(AZURE, id="azure", marks=pytest.mark.sweep), pytest.param(GCP, id="gcp")]
)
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
