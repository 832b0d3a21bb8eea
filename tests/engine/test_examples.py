"""Each example's whole lifecycle, under the role that `lodger permissions` prints for it and no other."""

import copy
import os
from dataclasses import replace
from pathlib import Path

import pytest

from lodger.config.target import Target
from lodger.model.permissions import Assignment, Role
from lodger.planner.permissions import needs_of, offline_blueprint, role_file
from lodger.sandbox.cloud import RefusedError
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.store import Store
from lodger.sandbox.world import World
from lodger.settings.layers import merge
from support.common import ROOT
from support.engine import EXAMPLES, Stack, longest_chain

SNAPSHOTS = Path(__file__).parent / "urns"
LONGEST_CHAINS = {"azure-contributor": 4, "azure-locked-down": 3, "gcp-cpu": 3}


def assignments(needs):
    return tuple(Assignment(Role("", (need.permission,)), need.scope) for need in needs)


def in_place_edits(plan):
    """Touches all that the config can change without a new kind of resource."""
    edits = {"ports": [4242], "tags": {"edited": "yes"} if plan.spec.tags or plan.cloud == "azure" else {}}
    if plan.cloud == "gcp":
        edits["pools"] = {pool.name: {"disk_gb": pool.settings.disk_gb + 1} for pool in plan.pools}
        for pool in plan.pools:
            if pool.machine.family in ("n1", "n2"):
                edits["pools"][pool.name]["machine"] = f"{pool.machine.family}-highmem-{pool.machine.cpus}"
    for pool in (pool for pool in plan.pools if pool.settings.disks):
        disks = {name: {"gb": disk.gb + 1} for name, disk in pool.settings.disks.items()}
        edits = merge(edits, {"pools": {pool.name: {"disks": {**disks, "more": {"gb": 10, "path": "/more"}}}}})
    return edits


def is_refused(loaded, calls, needs):
    """Makes the calls of a lifecycle again, in a fresh cloud, as someone who holds `needs` alone."""
    world = World(Store(), Conditions(), loaded.config, loaded.plan, ROOT)
    cloud = world.azure() if loaded.plan.cloud == "azure" else world.gcp()
    cloud.caller = replace(cloud.caller, assignments=assignments(needs))
    again = {
        "create": lambda call: cloud.create(call.type, call.inputs),
        "read": lambda call: cloud.read(call.type, call.id),
        "update": lambda call: cloud.update(call.type, call.id, call.inputs),
        "delete": lambda call: cloud.delete(call.type, call.id, call.inputs),
        "invoke": lambda call: cloud.invoke(call.type, call.inputs),
    }
    for call in copy.deepcopy(calls):
        try:
            again[call.verb](call)
        except RefusedError as refusal:
            # The first run, too, was told that its generated group does not exist yet.
            if str(refusal) != call.refused:
                return "403" in str(refusal) or pytest.fail(str(refusal))
    return False


def check_urns(name, state):
    urns = "".join(sorted(f"{each['urn']}\n" for each in state if "pulumi:providers" not in each["type"]))
    snapshot = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("LODGER_WRITE_SNAPSHOTS"):
        snapshot.write_text(urns)
    assert urns == snapshot.read_text(), (
        "A new logical name needs an alias. For a new example: LODGER_WRITE_SNAPSHOTS=1"
    )


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.engine
def test_the_printed_role_carries_the_lifecycle_and_holds_nothing_spare(tmp_path, name):
    loaded = Target(name).load(ROOT)
    needs = needs_of(offline_blueprint(loaded.plan))
    (tmp_path / "role.json").write_text(role_file(loaded.plan, needs))
    stack = Stack.example(tmp_path, name)
    stack.conditions = {
        "roles": [f"{tmp_path / 'role.json'}@{scope}" for scope in {need.scope for need in needs}],
        "policies": ["subnet-needs-nsg", *(f"require-tag:{tag}" for tag in loaded.plan.spec.tags)],
    }
    with stack.world() as world:
        before = world.store.contents()

    assert "Preflight could not tell" not in stack.up().stdout
    state = stack.state()
    check_urns(name, state)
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
    # The sandbox is a second model of ours. tests/access/test_tables.py holds the lists against the clouds' own data.
    required = [need for need in needs if not need.only_when]
    assert not is_refused(loaded, calls, required)
    spare = [need for need in required if not is_refused(loaded, calls, [each for each in required if each != need])]
    assert spare == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_holds_the_roles_for_its_preview_in_ci(name):
    loaded = Target(name).load(ROOT, leave_open=())
    world = World(Store(), Conditions(), loaded.config, loaded.plan, ROOT)
    caller = (world.azure() if loaded.plan.cloud == "azure" else world.gcp()).caller
    needs = needs_of(offline_blueprint(loaded.plan))
    assert [need for need in needs if not need.only_when and not caller.may(need.permission, need.scope)] == []
