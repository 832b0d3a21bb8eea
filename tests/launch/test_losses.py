"""What holds a stack in its place, and what the steps of a preview would lose."""

import pytest
from pulumi.automation import OpType

from lodger.launch.losses import losses, nodes_in, reason_to_stay, removals, restarts
from lodger.model.record import OUTPUT, ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.model.stored import StoredResource, StoredState
from support.common import GCP, plan_of
from support.launching import COMPONENT, DISK, GROUP, NETWORK, entry, step

AZURE_VM, AZURE_DISK = "azure-native:compute:VirtualMachine", "azure-native:compute:Disk"
RECORD = ClusterRecord(name="dev", cloud="gcp", head="main", user="me").model_dump(mode="json")
UNFINISHED = {"urn": f"{COMPONENT}::cluster"}
DELETED = step(OpType.DELETE, "main-1")


@pytest.mark.parametrize(
    ("resources", "stays"),
    [
        ([], False),
        ([UNFINISHED, entry("net", NETWORK)], False),
        ([entry("main-0", initErrors=["No capacity."])], False),
        ([entry("main-0")], True),
        ([entry("main-0", AZURE_VM)], True),
        ([entry("flex-group", GROUP)], True),
        ([entry("main-0", initErrors=["No capacity."]), entry("main-1")], True),
        ([entry("main-0-data", DISK)], True),
        ([entry("main-0-data", AZURE_DISK)], True),
        ([entry("main-0-data", DISK, initErrors=["It failed."])], True),
        ([entry("net", NETWORK, protect=True)], True),
        ([UNFINISHED | {"outputs": {OUTPUT: RECORD}}], True),
    ],
)
def test_only_a_stack_with_nothing_to_lose_may_move(engine, resources, stays):
    engine.resources = resources
    assert bool(reason_to_stay(engine.export(), plan_of(GCP))) is stays


def test_protect_and_a_create_that_was_cut_off_hold_a_stack_too(engine):
    assert reason_to_stay(engine.export(), plan_of(GCP, protect=True))
    engine.pending = [entry("net", NETWORK)]
    assert reason_to_stay(engine.export(), plan_of(GCP))


@pytest.mark.parametrize(
    ("taken", "is_removal", "is_restart", "words"),
    [
        (DELETED, True, False, ["main-1 is deleted"]),
        (step(OpType.DELETE_REPLACED, "main-1"), True, False, ["main-1 is deleted"]),
        (step(OpType.REPLACE, "main-1", AZURE_VM), True, False, ["main-1 is replaced", "no capacity"]),
        (step(OpType.DELETE, "flex-group", GROUP), True, False, ["pool flex are deleted"]),
        (step(OpType.DELETE, "data", DISK), True, False, ["data is deleted"]),
        (step(OpType.DELETE, "kept", DISK), True, False, ["It is kept"]),
        (step(OpType.UPDATE, "main-1", changed=["labels", "machineType"]), False, True, []),
        (step(OpType.UPDATE, "main-1", AZURE_VM, changed=["hardwareProfile"]), False, True, []),
        (step(OpType.UPDATE, "main-1", changed=["labels"]), False, False, []),
        (step(OpType.CREATE, "main-2"), False, False, []),
        (step(OpType.REPLACE, "net", NETWORK), False, False, []),
    ],
)
def test_what_a_step_loses(engine, taken, is_removal, is_restart, words):
    engine.resources = [entry("main-1"), entry("main-1", AZURE_VM), entry("flex-group", GROUP)]
    engine.resources += [entry("data", DISK), entry("kept", DISK, retainOnDelete=True)]
    assert (bool(removals([taken])), bool(restarts([taken]))) == (is_removal, is_restart)
    assert all(each in line for each, line in zip(words, losses([taken], engine.export()), strict=True))


def test_steps_lead_to_the_nodes_that_they_end():
    leftover, group = step(OpType.DELETE_REPLACED, "main-0"), step(OpType.REPLACE, "tpu-group", GROUP)
    resources = [
        StoredResource(leftover.urn, "zone-b/main-0"),
        StoredResource(leftover.urn, "zone-a/main-0", is_superseded=True),
        StoredResource(DELETED.urn, "Zone-B/main-1"),
        StoredResource(group.urn, "zone-b/slice"),
    ]
    pool = QueuedPoolRecord(pool="tpu", count=1, machine="m", group="slice")
    record = ClusterRecord(name="dev", cloud="gcp", head="main", user="me", queued_pools=[pool])
    keys = [("main", 0), ("main", 1), ("tpu", 0)]
    nodes = [NodeRecord(name="", pool=name, index=n, machine="m", id=f"zone-b/{name}-{n}") for name, n in keys]
    ends = nodes_in([leftover, DELETED, group], StoredState(resources), record)
    assert [node.key for node in nodes if ends(node)] == ["main-1", "tpu-0"]
