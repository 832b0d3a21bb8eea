"""A rehearsal fails if the lifecycle leaves something behind, or touches what was there before."""

import pytest

from lodger.config.target import Target
from lodger.errors import LodgerError
from lodger.planner.permissions import offline_blueprint
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.rehearsal import Rehearsal
from lodger.sandbox.store import Record, Store
from support.common import GCP, pool
from support.engine import Stack

SUBNET = "projects/my-project/regions/us-central1/subnetworks/theirs"
DISKS = {name: {"gb": 10, "path": f"/{name}", "keep": name == "kept"} for name in ("kept", "scratch")}


def leave_disk(name):
    def leave(store, plan):
        [disk] = (each.disk for each in offline_blueprint(plan).disks if each.disk.name == name)
        store.put(Record(f"projects/my-project/zones/us-central1-a/disks/{disk.cloud_name}", "disk"))

    return leave


@pytest.mark.parametrize(
    ("lifecycle", "blamed"),
    [
        (lambda store, plan: None, None),
        (leave_disk("kept"), None),
        (leave_disk("scratch"), "scratch"),
        (lambda store, plan: store.remove(store.get(SUBNET)), SUBNET),
        (lambda store, plan: store.get(SUBNET).inputs.update(changed=True), SUBNET),
    ],
    ids=["clean", "kept disk", "leftover", "deleted", "changed"],
)
def test_the_last_step_compares_the_cloud_with_what_it_was(tmp_path, lifecycle, blamed):
    stack = Stack(tmp_path / "project").configure(GCP, gcp={"subnet": SUBNET}, **pool(disks=DISKS))
    loaded = Target(stack.name).load(stack.root)
    rehearsal = Rehearsal([loaded], False, Conditions(roles=["Owner"]), tmp_path)
    steps = dict(rehearsal.steps())
    steps["permissions"]()
    store = Store.load(rehearsal.sandbox.folder)
    lifecycle(store, loaded.plan)
    store.save(rehearsal.sandbox.folder)
    if blamed is None:
        assert steps["leftovers"]()
    else:
        with pytest.raises(LodgerError, match=blamed):
            steps["leftovers"]()
