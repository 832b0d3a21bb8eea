"""Edits of data disks under Google's real provider, beside the sandbox."""

from dataclasses import dataclass

import pytest

from lodger.model.permissions import DESTROY
from real.listed import assert_calls_are_listed, checked, listed, needed, on_nodes
from real.twins import GUEST, plan_named
from support.common import OTHER_KEY, pool
from support.edits import KMS_KEY, WITH_DATA

pytestmark = pytest.mark.engine

ENCRYPTED = {"gcp": {"kms_key": KMS_KEY}}
# Its name sorts first, so that it would move the other along the instance's list.
WITH_CACHE = pool(disks={"cache": {"gb": 10, "path": "/cache"}})
NO_CACHE, NO_DISKS = pool(disks={"cache": None}), pool(disks=None)
PLAIN, KEYED = {}, {"key": f"{KMS_KEY}-of-theirs"}
ADDS, REMOVES = ["insert cache", "attachDisk cache"], ["detachDisk cache", "delete cache"]


@dataclass(frozen=True)
class Case:
    start: list
    edit: dict
    #: Each write to a disk or to the list of a node's disks, in order.
    writes: list
    #: The disks that the node holds afterwards.
    holds: str
    #: A disk that a person attaches between the two runs.
    theirs: dict | None = None


CASES = {
    "first": Case([], WITH_CACHE, ADDS, "cache"),
    "grown": Case([WITH_DATA], pool(disks={"data": {"gb": 200}}), ["resize data"], "data"),
    "second": Case([WITH_DATA, ENCRYPTED], WITH_CACHE, ADDS, "cache data"),
    "last": Case([WITH_CACHE], NO_DISKS, REMOVES, ""),
    "new-node": Case([WITH_DATA, ENCRYPTED], {"ssh": {"public_key": OTHER_KEY}}, [], "data"),
    "untouched": Case([], {}, [], "theirs", theirs=PLAIN),
    "beside": Case([WITH_DATA], WITH_CACHE, ADDS, "cache data theirs", theirs=PLAIN),
    "beside-a-key": Case([], WITH_CACHE, ADDS, "cache theirs", theirs=KEYED),
    "before-a-key": Case([WITH_DATA, WITH_CACHE], NO_CACHE, REMOVES, "data theirs", theirs=KEYED),
    "keyed-beside": Case([WITH_DATA, ENCRYPTED], WITH_CACHE, ADDS, "cache data theirs", theirs=PLAIN),
    "keyed-before": Case([WITH_DATA, WITH_CACHE, ENCRYPTED], NO_CACHE, REMOVES, "data theirs", theirs=PLAIN),
}


def disk_writes(requests):
    for request in requests:
        if request.action in ("attachDisk", "detachDisk"):
            yield f"{request.action} {(request.query | request.body)['deviceName'].removeprefix('lodger-')}"
        elif request.collection == "disks" and request.action != "get":
            name = request.body.get("name") or request.path.partition("/disks/")[2]
            yield f"{request.action} {name.split('-')[-2]}"


def held_by(node):
    names = (disk["deviceName"].removeprefix("lodger-") for disk in node["disks"] if not disk.get("boot"))
    return " ".join(sorted(names))


def test_an_edit_writes_only_the_disk_that_it_names_and_no_other_is_detached(twins):
    twins.up([plan_named(name, GUEST, *case.start) for name, case in CASES.items()])
    before = {plan.stack.stack: (twins.vms_of(plan), listed(twins, plan)) for plan in twins.plans}
    theirs = []
    for name, case in CASES.items():
        if case.theirs is not None:
            [node] = before[name][0]
            theirs.append(f"{node.partition('/instances/')[0]}/disks/datasets-{len(theirs)}")
            twins.attach(node, theirs[-1], **case.theirs)

    # The stored state knows nothing of those disks until this run's own refresh.
    twins.up([plan_named(name, GUEST, *case.start, case.edit) for name, case in CASES.items()])
    seen = {}
    for name, plan in zip(CASES, twins.plans, strict=True):
        vms, listed_before = before[name]
        [node], requests = twins.vms_of(plan), twins.requests_of(plan)
        seen[name] = (list(disk_writes(requests)), held_by(twins.api.things[node]))
        assert (twins.vms_of(plan) == vms) == (name != "new-node"), name
        assert not {"stop", "start"} & {request.action for request in requests}, name
        # Only to remove its last disk does an edited stack need the earlier list.
        assert needed(requests) <= listed(twins, plan) | (listed_before if name == "last" else set()), name
        if name != "new-node":
            # The map of methods leaves out that a new disk's labels take a permission.
            sandboxed = checked(twins.calls_of(plan)) - {"compute.disks.setLabels"}
            assert on_nodes(needed(requests) ^ sandboxed) == set(), name
    assert seen == {name: (case.writes, case.holds) for name, case in CASES.items()}
    assert twins.up().done == set()

    twins.destroy(refresh=False)
    assert_calls_are_listed(twins, DESTROY)
    assert twins.api.leftovers() == sorted(theirs)
    assert twins.stack.leftovers() == []
