"""A later `pulumi up` of one launch stays within what was shown. The engine here only plays previews back."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from pulumi.automation import OpType

from lodger.cli import launch_update
from lodger.cli.launch_update import Update
from lodger.launch.consent import ChangedError
from lodger.launch.losses import nodes_in
from lodger.model.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.model.stored import StoredResource, StoredState
from lodger.stack.engine import Step

VM, DISK = "gcp:compute/instance:Instance", "gcp:compute/disk:Disk"
GROUP = "gcp:compute/instanceGroupManager:InstanceGroupManager"


def step(op, key, type_=VM, changed=()):
    return Step(op, f"urn:pulumi:dev::p::lodger:gcp:GcpCluster${type_}::cluster-{key}", type_, changed=changed)


REPLACED, DELETED = step(OpType.REPLACE, "main-0"), step(OpType.DELETE, "main-1")
RESIZED = step(OpType.UPDATE, "main-2", changed=["labels", "machineType"])


@dataclass
class Engine:
    steps: list
    ups: list = field(default_factory=list)

    def preview(self):
        return self.steps

    def up(self, replace):
        self.ups.append(replace)


@pytest.fixture
def jobs(monkeypatch):
    running = {}
    work = SimpleNamespace(clusters=[SimpleNamespace(jobs=running)], wind_up=lambda **_: None)
    monkeypatch.setattr(launch_update, "work_ended_by", lambda *_: work)
    return running


def update(now, agreed, resources=()):
    return Update(Engine(now), SimpleNamespace(check=lambda: None, export=StoredState(resources)), agreed)


@pytest.mark.parametrize(
    "more",
    [DELETED, RESIZED, step(OpType.REPLACE, "main-1"), step(OpType.REPLACE, "main-0-data-work", DISK)],
    ids=["deleted", "restarted", "replaced", "disk"],
)
def test_a_loss_that_was_not_shown_ends_it(jobs, more):
    later = update([REPLACED, more], [REPLACED])
    with pytest.raises(ChangedError, match=more.urn.rpartition("::")[2]):
        later.run()
    assert not later.engine.ups


def test_a_yes_to_a_restart_is_none_to_a_replacement(jobs):
    with pytest.raises(ChangedError):
        update([step(OpType.REPLACE, "main-2")], [RESIZED]).run()


def test_what_was_shown_and_what_loses_nothing_goes_on(jobs):
    harmless = [step(OpType.CREATE, "main-3"), step(OpType.UPDATE, "main-4", changed=["metadata"])]
    failed, broken = step(OpType.REPLACE, "main-5"), step(OpType.REPLACE, "tpu-group", GROUP)
    never_worked = StoredResource(failed.urn, "vm", has_init_errors=True)
    later = update([DELETED, RESIZED, failed, broken, *harmless], [REPLACED, DELETED, RESIZED], [never_worked])
    later.run([broken.urn])
    assert later.engine.ups == [[broken.urn]]


def test_a_job_that_started_between_two_rounds_is_not_ended(jobs):
    later = update([DELETED], [DELETED])
    later.run()
    jobs["abc123"] = []
    with pytest.raises(ChangedError, match="abc123"):
        later.run()
    assert len(later.engine.ups) == 1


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
