"""What an example's lifecycle must satisfy, whether the engine or the mocks drive it."""

import copy
import os
from dataclasses import replace

import pytest

from lodger.model.permissions import Assignment, Role
from lodger.sandbox.cloud import RefusedError
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.store import Store
from lodger.sandbox.world import World
from lodger.settings.layers import merge
from support.common import ROOT

_URNS = ROOT / "tests" / "engine" / "urns"
_EVERYTHING = (Assignment(Role("", ("*",))),)


def cloud_for(loaded, needs=None):
    """Returns a fresh cloud, whose caller holds `needs` alone, or else everything."""
    world = World(Store(), Conditions(), loaded.config, loaded.plan, ROOT)
    cloud = world.azure() if loaded.plan.cloud == "azure" else world.gcp()
    assignments = tuple(Assignment(Role("", (need.permission,)), need.scope) for need in needs or ())
    cloud.caller = replace(cloud.caller, assignments=_EVERYTHING if needs is None else assignments)
    return cloud


def in_place_edits(plan):
    """Touches all that the config can change without a new kind of resource."""
    edits = {"ports": [4242], "tags": {"edited": "yes"} if plan.spec.tags or plan.cloud == "azure" else {}}
    if plan.cloud == "gcp":
        edits["pools"] = {pool.name: {"disk_gb": pool.settings.disk_gb + 1} for pool in plan.pools}
        for pool in plan.pools:
            if pool.machine.family in ("n1", "n2"):
                edits["pools"][pool.name]["machine"] = f"{pool.machine.family}-highmem-{pool.machine.cpus}"
    for pool in (pool for pool in plan.pools if pool.settings.disks):
        disks = {name: {"gb": disk.gb + 1} for name, disk in pool.settings.disks.items()}
        edits = merge(edits, {"pools": {pool.name: {"disks": {**disks, "more": {"gb": 10, "path": "/more"}}}}})
    return edits


def check_role_is_exact(loaded, calls, needs):
    """The calls of a lifecycle pass with the required permissions, and fail without any one of them.

    The sandbox is a second model of ours. `test_role_tables.py` holds the lists against the clouds' own data.
    """
    required = [need for need in needs if not need.only_when]
    assert _first_denial(loaded, calls, required) is None
    spare = [need for need in required if not _first_denial(loaded, calls, [each for each in required if each != need])]
    assert spare == []


def _first_denial(loaded, calls, needs):
    cloud = cloud_for(loaded, needs)
    again = {
        "create": lambda call: cloud.create(call.type, call.inputs),
        "read": lambda call: cloud.read(call.type, call.id),
        "update": lambda call: cloud.update(call.type, call.id, call.inputs),
        "delete": lambda call: cloud.delete(call.type, call.id, call.inputs),
        "invoke": lambda call: cloud.invoke(call.type, call.inputs),
    }
    for call in map(copy.deepcopy, calls):
        try:
            again[call.verb](call)
        except RefusedError as refusal:
            # The first run, too, was told that its generated group does not exist yet.
            if str(refusal) != call.refused:
                return str(refusal) if "403" in str(refusal) else pytest.fail(str(refusal))
    return None


def check_urns(name, urns):
    text = "".join(sorted(f"{urn}\n" for urn in urns if "pulumi:providers" not in urn))
    snapshot = _URNS / f"{name}.txt"
    if os.environ.get("LODGER_WRITE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text(), (
        "A new logical name needs an alias. For a new example: LODGER_WRITE_SNAPSHOTS=1"
    )
