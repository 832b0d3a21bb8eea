"""After any failure, both `up` again and `destroy` converge."""

import pytest

from support.common import AZURE, GCP
from support.engine import Stack, writes
from support.recovery import both_ways_converge

DELETED_AT_EVICTION = {"spot": True, "on_eviction": "delete"}
BASES = pytest.mark.parametrize("base", [AZURE, GCP], ids=["azure", "gcp"])


@pytest.mark.parametrize(("base", "fault"), [(AZURE, "capacity"), (GCP, "quota")], ids=["azure", "gcp"])
def test_when_the_second_of_three_nodes_fails(stack, base, fault):
    stack.configure(base, pools={"main": {"count": 3}}).up(faults=[f"{fault}:*-main-1-*"], ok=False)
    both_ways_converge(stack, complete=15 if base is AZURE else 9)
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
    stack.configure(base, pools={"main": {"count": 2, "gpus": gpus, **DELETED_AT_EVICTION}}).up()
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
    stopped = stack.configure(AZURE, tags={"team": "ml"}).up(ok=False)
    assert "public_ips: the policy 'no-public-ip' denies this run" in stopped.stdout
    assert not writes(stopped)
    stack.config["lodger:preflight"] = False
    assert 'Code="RequestDisallowedByPolicy"' in stack.edit().up(ok=False).stdout
    del stack.config["lodger:preflight"]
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


def test_a_project_that_does_not_refresh_is_told_the_line_to_add(stack):
    assert "refresh: always" not in stack.configure(GCP, pools={"main": DELETED_AT_EVICTION}).up().stdout
    settings = stack.root / "Pulumi.yaml"
    settings.write_text(settings.read_text().replace("  refresh: always\n", "").replace("options:\n  #", "  #"))
    older = Stack(stack.root)
    assert "options: {refresh: always}" in older.up().stdout
    with stack.world() as world:
        world.evict("main-0")
    older.destroy(ok=False)
    settings.write_text(settings.read_text() + "options: {refresh: always}\n")
    Stack(stack.root).destroy()
    assert stack.leftovers() == []
