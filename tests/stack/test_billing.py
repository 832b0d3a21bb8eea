"""The cost that `lodger stop` reads from the state."""

import json
from dataclasses import replace

import pytest

from lodger.model.kinds import ADDRESSES, Charge
from lodger.planner.summary import Total, estimate
from lodger.stack.power import billed_parts, stopped_total
from lodger.stack.state import Export
from support.released import RELEASED, Released

SECRET = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "ciphertext": "v1:abc"}


def released(name):
    export = Export.of(None, "dev", json.loads((RELEASED / name / "state.json").read_text()))
    return export, export.components(None)[0].record.nodes


@pytest.mark.parametrize(
    ("name", "changes"),
    [("azure-own-group", {}), ("azure-existing-group", {}), ("gcp", {"pools": {"flex": {"count": 0}}})],
)
def test_a_state_of_the_first_release_costs_what_its_config_does(name, changes):
    export, nodes = released(name)
    expected = estimate(Released(name).plan(**changes)).stopped.hourly
    assert stopped_total(export, None, nodes).hourly == pytest.approx(expected, abs=1e-4)


def test_a_node_that_is_gone_has_no_boot_disk():
    export, nodes = released("azure-own-group")
    difference = stopped_total(export, None, nodes).hourly - stopped_total(export, None, nodes[:1]).hourly
    assert difference == pytest.approx(38.01 / 730, abs=1e-4)


def test_a_vm_that_the_state_lacks_makes_the_cost_unknown():
    export, nodes = released("gcp")
    total = stopped_total(export, None, [*nodes, nodes[0].model_copy(update={"id": "another"})])
    assert total.in_full == "unknown, and at least $0.081 an hour; Lodger has no price for boot disks"


@pytest.mark.parametrize("name", ["azure-own-group", "gcp"])
@pytest.mark.parametrize("value", [None, SECRET])
def test_what_the_state_hides_or_lacks_is_unknown(name, value):
    export, nodes = released(name)
    hidden = dict.fromkeys(("storageProfile", "bootDisk"), value)
    entries = [replace(each, inputs=each.inputs | hidden, outputs=each.outputs | hidden) for each in export.resources]
    total = stopped_total(replace(export, resources=entries), None, nodes)
    assert (total.hourly, total.unknown) == (None, ["boot disks"])


@pytest.mark.parametrize(("what", "named"), [(ADDRESSES, "1 public address"), ("file shares", "file shares")])
def test_stop_names_whatever_a_row_charges_for(what, named):
    record = released("gcp")[0].components(None)[0].record
    nodes = [record.head_node]
    assert named not in billed_parts(record, nodes, Total(()))
    assert named in billed_parts(record, nodes, Total((Charge(what, 0.01),)))
