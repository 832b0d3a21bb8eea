"""Which changes of resource group are stopped, given what the last state holds."""

import pytest

from lodger.azure.group import generated_name
from lodger.azure.moves import group_problems
from lodger.azure.state import GROUP_TYPE, VM_TYPE
from lodger.plan.stored import StoredCluster
from support.common import AZURE, plan_of, pool, stored

OWN = generated_name(plan_of(AZURE))
IN_OWN = f"/subscriptions/s/resourceGroups/{OWN.upper()}/providers"
IMAGE = pool(image=f"{IN_OWN}/Microsoft.Compute/images/captured")


def group(name=OWN, **flags):
    return stored(GROUP_TYPE, "group", f"/subscriptions/s/resourceGroups/{name}", **flags)


def vm(**flags):
    return stored(VM_TYPE, "main-0", f"{IN_OWN}/Microsoft.Compute/virtualMachines/vm", **flags)


def problems(resources, named=None, **changes):
    changes["azure"] = {**changes.get("azure", {}), "resource_group": named}
    return list(group_problems(plan_of(AZURE, **changes), StoredCluster(resources)))


@pytest.mark.parametrize(
    ("where", "changes"),
    [
        ("azure.subnet", {"azure": {"subnet": f"{OWN}/corp/ml"}}),
        ("azure.route_table", {"azure": {"route_table": f"{IN_OWN}/Microsoft.Network/routeTables/out"}}),
        ("identity.existing", {"identity": {"existing": f"{OWN}/theirs"}}),
        ("identity.grants[0].scope", {"identity": {"grants": [{"role": "Reader", "scope": f"{IN_OWN}/A.B/c/d"}]}}),
        ("pools.main.image", IMAGE),
    ],
)
def test_the_generated_group_is_not_left_while_the_config_names_something_in_it(where, changes):
    half_moved = [group("my-rg", is_retained=True), group(is_superseded=True)]
    for resources in ([group()], half_moved):
        assert [each.where for each in problems(resources, "my-rg", **changes)] == [where]
    assert problems([group()], OWN, **changes) == []
    assert problems([group(is_retained=True)], "my-rg", **changes) == []


def test_an_image_in_the_generated_group_gets_a_warning_and_keeps_the_region():
    assert any(f"set azure.resource_group to {OWN}" in each for each in plan_of(AZURE, **IMAGE).warnings)
    assert problems([group()], **IMAGE) == []
    assert [each.where for each in problems([group()], region="eastus", **IMAGE)] == ["pools.main.image"]


@pytest.mark.parametrize("move", [{"region": "eastus"}, {"named": "my-rg"}, {"unique_id": "new"}])
@pytest.mark.parametrize(("was", "now"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_move_is_stopped_if_the_state_or_the_config_protects_a_node(move, was, now):
    resources = [group(), vm(is_protected=was)]
    assert [each.where for each in problems(resources, protect=now, **move)] == ["protect"] * (was or now)
    assert problems(resources, protect=now) == []


@pytest.mark.parametrize("protected", [True, False])
def test_going_back_to_a_group_that_the_engine_will_delete_names_the_way_out(protected):
    [problem] = problems([group("in-eastus"), group(is_superseded=True), vm(is_protected=protected)])
    assert "pulumi destroy" in problem.message
    assert ("pulumi state unprotect --all" in problem.message) == protected
