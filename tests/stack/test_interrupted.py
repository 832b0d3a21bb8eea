"""Where a create that Pulumi never heard back from goes in the state."""

from lodger.stack.interrupted import resolve_creates

CLUSTER = "urn:pulumi:dev::lodger::lodger:azure:AzureCluster::cluster"
INPUTS = {"userData": "settings", "osProfile": {"adminUsername": "me", "customData": "script"}}


def resolved(old, id_="new", dependencies=("nic",)):
    begun = {"urn": "vm", "parent": CLUSTER, "inputs": INPUTS, "dependencies": list(dependencies)}
    state = {
        "resources": [{"urn": "nic"}, *old, {"urn": "schedule", "dependencies": ["vm"]}],
        "pending_operations": [{"type": "creating", "resource": begun}],
    }
    resolve_creates(state, {"vm": id_})
    assert state["pending_operations"] == []
    return state["resources"]


def test_a_replacement_takes_the_place_of_what_was_deleted_for_it():
    _, vm, _ = resolved([{"urn": "vm", "id": "old", "pendingReplacement": True}], dependencies=["nic", "destroyed"])
    assert (vm["id"], vm["inputs"], vm["dependencies"]) == ("new", INPUTS, ["nic"])
    assert "pendingReplacement" not in vm


def test_the_outputs_lack_what_azure_never_returns_so_that_a_refresh_keeps_those_inputs():
    assert resolved([])[-1]["outputs"] == {"osProfile": {"adminUsername": "me"}}


def test_what_a_later_up_has_made_is_never_displaced():
    _, later, _, found = resolved([{"urn": "vm", "id": "later"}])
    assert (later, found["id"], found["delete"]) == ({"urn": "vm", "id": "later"}, "new", True)


def test_a_create_that_made_nothing_is_only_forgotten():
    old = {"urn": "vm", "id": "old", "pendingReplacement": True}
    assert resolved([dict(old)], id_=None)[1] == old
