"""Each example's whole lifecycle, under the role that `lodger permissions` prints for it and no other."""

import pytest

from lodger.config.target import Target
from lodger.planner.permissions import needs_of, offline_blueprint, role_file
from support.common import ROOT
from support.engine import EXAMPLES, Stack, longest_chain
from support.examples import check_role_is_exact, check_urns, in_place_edits

LONGEST_CHAINS = {"azure-contributor": 4, "azure-locked-down": 3, "gcp-cpu": 3}
#: These run as a user's stack does: each program starts a new Python, and Pulumi saves the state at each step.
SMOKE = ("azure-long-runs", "gcp-long-runs")
AS_A_USER = (pytest.mark.smoke, pytest.mark.cold)


@pytest.mark.parametrize("name", [pytest.param(name, marks=AS_A_USER if name in SMOKE else ()) for name in EXAMPLES])
@pytest.mark.engine
def test_the_printed_role_carries_the_lifecycle_and_holds_nothing_spare(tmp_path, name):
    loaded = Target(name).load(ROOT)
    needs = needs_of(offline_blueprint(loaded.plan))
    (tmp_path / "role.json").write_text(role_file(loaded.plan, needs))
    stack = Stack.example(tmp_path, name)
    stack.conditions = {
        "roles": [f"{tmp_path / 'role.json'}@{scope}" for scope in {need.scope for need in needs}],
        "policies": ["subnet-needs-nsg", *(f"require-tag:{tag}" for tag in loaded.plan.spec.tags)],
        "checkpoints": name in SMOKE,
    }
    with stack.world() as world:
        before = world.store.contents()

    assert "Preflight could not tell" not in stack.up().stdout
    state = stack.state()
    check_urns(name, [each["urn"] for each in state])
    [listed] = (each["outputs"]["nodes"] for each in state if each["type"] == "pulumi:pulumi:Stack")
    assert sorted(node["name"] for node in listed) == sorted(stack.nodes())
    assert longest_chain(state) <= LONGEST_CHAINS.get(name, 7)
    stack.refresh()
    stack.expect_no_changes()
    nodes = stack.nodes()
    stack.configure(stack.config.get("lodger:cluster", {}), **in_place_edits(loaded.plan)).up()
    assert stack.nodes() == nodes
    stack.destroy()

    assert stack.without_generated_group() == before
    calls = [call for call in stack.log if call.verb != "http"]
    assert {call.type for call in calls if call.verb == "delete"} <= {
        call.type for call in calls if call.verb == "create"
    }
    check_role_is_exact(loaded, calls, needs)
