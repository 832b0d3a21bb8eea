"""After any failure, both `up` again and `destroy` converge."""

import random
import shutil

import pytest

from lodger.access.required import offline_blueprint
from lodger.config.target import Target
from support.common import AZURE, GCP, ROOT
from support.engine import EXAMPLES, Stack, writes

BASES = pytest.mark.parametrize("base", [AZURE, GCP], ids=["azure", "gcp"])


def resources_written(name):
    return sum(not each.is_read for each in offline_blueprint(Target(name).load(ROOT).plan).declarations)


EVERY_WRITE = [(name, index) for name in EXAMPLES for index in range(resources_written(name))]


def both_ways_converge(stack, complete):
    """From where a failed `up` left things: first destroy, then, from the same point, `up` and destroy."""
    failed = stack.root.parent / "failed"
    shutil.copytree(stack.sandbox.folder, failed, symlinks=True)
    stack.destroy()
    assert stack.leftovers() == []
    shutil.rmtree(stack.sandbox.folder)
    failed.rename(stack.sandbox.folder)
    stack.up()
    assert len(stack.leftovers()) == complete


def fail_one_write(tmp_path, name, index):
    stack = Stack.example(tmp_path / "project", name)
    with stack.world() as world:
        before = world.store.contents()
    created = sorted((call.type, call.id) for call in stack.up().calls if call.is_write)
    complete = len(stack.leftovers())
    assert len(created) == resources_written(name)
    type_, id_ = created[index]
    # A role assignment's name follows its principal, which is new in each run.
    pattern = f"{id_.rpartition('/')[0]}/*" if "RoleAssignment" in type_ else id_

    failed_destroy = stack.pulumi("destroy", "--yes", "--skip-preview", faults=[f"write:delete {pattern}"], ok=None)
    was_deleted = any(call.verb == "delete" and call.id == id_ for call in failed_destroy.calls)
    assert was_deleted == bool(failed_destroy.exit_status) == ("Extension" not in type_)
    stack.destroy()
    assert stack.cloud.contents() == before

    stack.up(faults=[f"write:create {pattern}"], ok=False)
    both_ways_converge(stack, complete)
    stack.destroy()
    assert stack.cloud.contents() == before


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "index"), EVERY_WRITE)
@pytest.mark.engine
def test_a_failure_at_each_write(tmp_path, name, index):
    fail_one_write(tmp_path, name, index)


@pytest.mark.parametrize(("name", "index"), random.Random(0).sample(EVERY_WRITE, 4))
@pytest.mark.engine
def test_a_failure_at_a_sample_of_writes(tmp_path, name, index):
    fail_one_write(tmp_path, name, index)


@pytest.mark.parametrize(("base", "fault"), [(AZURE, "capacity"), (GCP, "quota")], ids=["azure", "gcp"])
def test_when_the_second_of_three_nodes_fails(stack, base, fault):
    stack.configure(base, pools={"main": {"count": 3}}).up(faults=[f"{fault}:*-main-1-*"], ok=False)
    both_ways_converge(stack, complete=16 if base is AZURE else 9)
    assert {vm.state.get("provisioningState", "Succeeded") for vm in stack.records("VirtualMachine", "Instance")} == {
        "Succeeded"
    }


@BASES
def test_a_move_that_finds_no_capacity_can_be_taken_back(stack, base):
    stack.configure(base).up()
    before = sorted(stack.leftovers())
    move = {"azure": {"subnet": "net/corp/ml"}} if base is AZURE else {"zone": "us-east1-b"}
    stack.edit(**move).up(faults=["capacity"], ok=False)
    stack.configure(base).up()
    assert sorted(stack.leftovers()) == before


@BASES
def test_after_an_eviction_refresh_and_up_restore_only_that_node(stack, base):
    gpus = "A10" if base is AZURE else "L4"
    stack.configure(base, pools={"main": {"count": 2, "spot": True, "gpus": gpus}}).up()
    with stack.world() as world:
        world.evict("main-1")
    survivor = stack.nodes()
    assert len(survivor) == 1
    stack.refresh()
    expected = ["create VirtualMachine", "create VirtualMachineExtension"] if base is AZURE else ["create Instance"]
    assert writes(stack.up()) == dict.fromkeys(expected, 1)
    assert survivor.items() < stack.nodes().items()


def test_a_stopped_node_with_an_extension_takes_new_tags_and_is_destroyed(stack):
    stack.configure(AZURE, pools={"main": {"gpus": "A10"}}).up()
    with stack.world() as world:
        world.azure().act_on_vm(stack.records("VirtualMachine")[0].id, "deallocate/action", "deallocated")
    stack.edit(tags={"team": "ml"}).up()
    stack.destroy()
    assert stack.leftovers() == []


def test_a_policy_denial_is_fixed_by_the_config_alone(stack):
    stack.conditions = {"policies": ["require-tag:team", "no-public-ip"]}
    assert "RequestDisallowedByPolicy" in stack.configure(AZURE, tags={"team": "ml"}).up(ok=False).stdout
    stack.edit(public_ips="none", azure={"route_table": "net/out"}).up()
    assert len(stack.nodes()) == 1


def test_a_rule_that_someone_added_blocks_only_the_network_and_is_left_alone(stack):
    stack.configure(GCP).up()
    rule = {"name": "added-later", "project": "my-project", "network": stack.records("Network")[0].id}
    with stack.world() as world:
        added = world.gcp().create("gcp:compute/firewall:Firewall", rule)
    assert "added-later" in stack.destroy(ok=False).stdout
    assert sorted(record.type.rpartition(":")[2] for record in stack.cloud.records.values()) == ["Firewall", "Network"]
    with stack.world() as world:
        world.store.remove(added)
    stack.destroy()
    assert stack.cloud.records == {}
