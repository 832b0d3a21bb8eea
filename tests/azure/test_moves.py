"""Which changes of resource group are stopped, given what the last state holds."""

import pytest

from lodger.azure.deployed.state import GROUP_TYPE, VM_TYPE
from lodger.azure.preflight.provider import protection_problems
from lodger.azure.resources.group import generated_name
from lodger.model import clouds
from lodger.model.stored import StoredCluster, StoredState
from lodger.program.guard import group_problems
from support.common import AZURE, GCP, plan_of, stored

OWN = generated_name(plan_of(AZURE))
IN_OWN = f"/subscriptions/s/resourceGroups/{OWN.upper()}/providers"


def group(name=OWN, **flags):
    return stored(GROUP_TYPE, "group", f"/subscriptions/s/resourceGroups/{name}", **flags)


def vm(**flags):
    return stored(VM_TYPE, "main-0", f"{IN_OWN}/Microsoft.Compute/virtualMachines/vm", **flags)


def problems(resources, named=None, **changes):
    changes["azure"] = {**changes.get("azure", {}), "resource_group": named}
    return list(protection_problems(plan_of(AZURE, **changes), StoredCluster(resources)))


@pytest.mark.parametrize("move", [{"region": "eastus"}, {"named": "my-rg"}, {"unique_id": "new"}])
@pytest.mark.parametrize(("was", "now"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_move_is_stopped_if_the_state_or_the_config_protects_a_node(move, was, now):
    resources = [group(), vm(is_protected=was)]
    assert [each.where for each in problems(resources, protect=now, **move)] == ["protect"] * (was or now)
    assert problems(resources, protect=now) == []


def group_refusals(resource, base=AZURE, **changes):
    plan = plan_of(base, **changes)
    blueprint = clouds.blueprint(plan.cloud).build_offline(plan, lambda _: False)
    return [each.message for each in group_problems(blueprint, StoredState([resource]))]


@pytest.mark.parametrize(
    "move", [{"region": "eastus"}, {"azure": {"resource_group": "my-rg"}}, {"unique_id": "new"}, {"base": GCP}]
)
def test_a_group_that_an_earlier_release_generated_is_left_only_once_it_is_retained(move):
    [refusal] = group_refusals(group(), **move)
    assert f"would delete the generated group '{OWN}'" in refusal
    assert group_refusals(group(is_retained=True), **move) == []


def test_staying_in_such_a_group_is_refused_only_if_the_engine_has_doomed_it():
    assert group_refusals(group()) == group_refusals(group(), azure={"resource_group": OWN.upper()}) == []
    [refusal] = group_refusals(group(is_superseded=True))
    assert "To mark it to stay, run: lodger launch dev" in refusal
