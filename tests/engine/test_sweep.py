"""Each mishap at each resource of each example. `make sweep` runs them all, and `make test-engine` a sample."""

import json
import random

import pytest

from lodger.config.target import Target
from lodger.planner.permissions import offline_blueprint
from support.common import ROOT
from support.engine import EXAMPLES, YES, Stack
from support.recovery import both_ways_converge, mend_local_backend, nothing_bills_unseen

pytestmark = pytest.mark.engine


def resources_written(name):
    return sum(not each.is_read for each in offline_blueprint(Target(name).load(ROOT).plan).declarations)


EVERY_WRITE = [(name, index) for name in EXAMPLES for index in range(resources_written(name))]


def at_each_write(seed):
    sample = random.Random(seed).sample(EVERY_WRITE, 2)
    cases = [pytest.param(*each, marks=[] if each in sample else [pytest.mark.sweep]) for each in EVERY_WRITE]
    return pytest.mark.parametrize(("name", "index"), cases)


class Deployed:
    """An example that is up, and one of its resources."""

    def __init__(self, folder, name, index):
        self.stack = Stack.example(folder / "project", name)
        with self.stack.world() as world:
            self.before = world.store.contents()
        created = sorted((call.type, call.id) for call in self.stack.up().calls if call.is_write)
        assert len(created) == resources_written(name)
        self.complete = len(self.stack.leftovers())
        self.type, self.id = created[index]
        # A role assignment's name follows its principal, which is new in each run.
        self.pattern = f"{self.id.rpartition('/')[0]}/*" if "RoleAssignment" in self.type else self.id

    def destroy_leaves_nothing(self):
        self.stack.destroy()
        assert self.stack.without_generated_group() == self.before


@at_each_write(seed=0)
def test_a_write_fails(tmp_path, name, index):
    case = Deployed(tmp_path, name, index)
    stack = case.stack
    failed_destroy = stack.destroy(faults=[f"write:delete {case.pattern}"], ok=None)
    was_deleted = any(call.verb == "delete" and call.id == case.id for call in failed_destroy.calls)
    assert was_deleted == bool(failed_destroy.exit_status) == (not case.type.endswith(("Extension", "ResourceGroup")))
    case.destroy_leaves_nothing()

    stack.up(faults=[f"write:create {case.pattern}"], ok=False)
    nothing_bills_unseen(stack)
    both_ways_converge(stack, case.complete)
    case.destroy_leaves_nothing()


@at_each_write(seed=1)
def test_someone_has_deleted_a_resource(tmp_path, name, index):
    case = Deployed(tmp_path, name, index)
    with case.stack.world() as world:
        world.delete(case.id)
    case.destroy_leaves_nothing()


@at_each_write(seed=2)
def test_pulumi_is_killed_at_a_write(tmp_path, name, index):
    case = Deployed(tmp_path, name, index)
    stack = case.stack
    case.destroy_leaves_nothing()
    killed = stack.up(faults=[f"kill:create {case.pattern}"], ok=False)
    assert "Resources:" not in killed.stdout
    mend_local_backend(stack)
    status = nothing_bills_unseen(stack)

    # The user follows what status says.
    state = json.loads(stack.pulumi("stack", "export").stdout)["deployment"]
    stored = {each.get("id") for each in state["resources"]}
    forgotten = [call for call in killed.calls if call.verb == "create" and not call.refused and call.id not in stored]
    assert forgotten
    with stack.world() as world:
        for call in forgotten:
            word = call.inputs.get("role") or call.id.rpartition("/")[2].partition("@")[0]
            assert [each for each in status["interrupted"] if word in each], status["interrupted"]
            if world.store.get(call.id):
                world.delete(call.id)
    stack.pulumi("cancel", "--yes")
    stack.pulumi("refresh", "--clear-pending-creates", *YES)
    assert stack.status()["interrupted"] == []
    case.destroy_leaves_nothing()
