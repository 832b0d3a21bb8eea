"""`lodger:placement` hides no later edit, and takes over from the `first_choice` of a stored stack."""

import shutil

import pytest
import yaml

from lodger.config.overrides import check_overrides
from lodger.config.target import Target
from lodger.errors import InputError
from lodger.launch.new_stack import prepare
from lodger.launch.revision import revise
from lodger.planner.fallbacks import fingerprint
from lodger.settings.layers import merge, overlay
from support.common import AZURE, GCP, plan_of, pool
from support.findings import fallback_errors
from support.released import RELEASED

TWO_POOLS = merge(GCP, {"head": "main", "pools": {"gpu": {"gpus": "L4"}}})
GPU = ("pools", "gpu")


def conflicts(dev, *sets):
    try:
        check_overrides(dev.project.config("dev"), dev.root, sets=Target(sets=sets).set_layers())
    except InputError as error:
        return [each.path for each in error.problems]
    return []


def edit_cluster(dev, changes):
    data = yaml.safe_load(dev.path.read_text())
    data["config"]["lodger:cluster"] = merge(data["config"]["lodger:cluster"], changes)
    dev.path.write_text(yaml.safe_dump(data))


def gpu(**settings):
    return {"pools": {"gpu": settings}}


@pytest.mark.parametrize(
    ("fallback", "edit", "expected"),
    [
        ({"zone": "us-central1-b"}, {"zone": "us-central1-c"}, [("zone",)]),
        ({"zone": "us-central1-b"}, {"zone": "us-central1-b"}, []),
        ({"zone": "us-central1-b"}, gpu(count=2), []),
        (gpu(gpus="A100"), gpu(gpus="T4"), [(*GPU, "gpus")]),
        (gpu(gpus="A100"), gpu(gpus=None), [(*GPU, "gpus")]),
        (gpu(gpus="A100"), gpu(machine="g2-standard-8"), [(*GPU, "machine")]),
        (gpu(spot=True), gpu(spot=False), [(*GPU, "spot")]),
        (gpu(spot=True), {"pools": {"gpu": None}}, [GPU]),
        ({"pools": {"gpu": None}}, gpu(count=2), [GPU]),
        ({"tags": {"a": "b"}}, {"tags": {"c": "d"}}, []),
    ],
)
def test_an_edit_that_the_placement_would_hide_is_a_conflict(dev, fallback, edit, expected):
    dev.write(TWO_POOLS, fallbacks=[fallback]).move_to(dev.places()[1])
    assert conflicts(dev) == []
    edit_cluster(dev, edit)
    assert conflicts(dev) == expected


def test_so_is_an_edit_of_an_input_file_until_the_placement_is_removed(dev):
    task = "resources: {infra: gcp/us-central1/us-central1-a}"
    dev.write(GCP | {"zone": None}, {"task.yaml": task}).move("us-central1-b")
    dev.edit("central1-a", "central1-f", "task.yaml")
    assert conflicts(dev) == [("zone",)]
    revise(dev.project, "dev", Target(sets=["pools.main.count=2"]), (), dev.root)
    assert conflicts(dev) == [("zone",)]
    dev.edit("lodger:placement:", "other:key:")
    assert (conflicts(dev), dev.plan().zone) == ([], "us-central1-f")
    dev.move("us-central1-c")
    assert conflicts(dev) == []


def test_a_placement_that_contradicts_an_edit_is_named_as_the_cause(dev):
    dev.write(GCP | {"region": "us-central1", "zone": None}).move("us-central1-b")
    dev.edit("region: us-central1", "region: us-east4")
    with pytest.raises(InputError) as raised:
        dev.plan()
    assert [each.path or each.where for each in raised.value.problems] == [("zone",), "lodger:placement"]


def test_the_set_of_a_command_that_edits_nothing_lies_over_the_placement(dev):
    dev.write(GCP).move("us-central1-b")
    assert Target("dev", sets=["zone=us-central1-f"]).load(dev.root).plan.zone == "us-central1-f"


def test_init_with_force_keeps_the_zone_and_leaves_no_placement(dev):
    dev.write(GCP).move("us-central1-c")
    sets = ["cloud=gcp", "region=us-central1", "gcp.project=my-project", "pools.main.count=2"]
    dev.path.write_text(prepare("dev", Target(sets=sets), [], dev.root, force=True).text)
    assert (dev.cluster["zone"], dev.placement) == ("us-central1-c", {})


@pytest.mark.parametrize("placement", ["eastus", {"tags": {"a": {"secure": "v1:abc"}}}])
def test_a_placement_that_is_no_map_of_plain_settings_is_refused(dev, placement):
    dev.path.write_text(yaml.safe_dump({"config": {"lodger:cluster": AZURE, "lodger:placement": placement}}))
    with pytest.raises(InputError) as raised:
        dev.plan()
    assert raised.value.problems[0].where.startswith("lodger:placement (")


@pytest.mark.parametrize(
    ("moved", "first_choice", "cluster", "placement"),
    [
        ({"zone": "2"}, {"zone": "1"}, {"zone": "1"}, {"zone": "2"}),
        ({"zone": "2"}, {"zone": None}, {}, {"zone": "2"}),
        ({"zone": "2"}, {"zone": "null"}, {"zone": None}, {"zone": "2"}),
        (pool(spot=None, count=2), pool(spot=True), pool(spot=True, count=2), pool(spot=None)),
        ({"identity": {}}, {"identity": None}, {}, {"identity": {}}),
        ({"tags": None}, {"tags": {"a": "b", "c": "null"}}, {"tags": {"a": "b", "c": None}}, {"tags": None}),
        # The user has removed the key since the move.
        ({}, {"zone": "1"}, {}, {}),
        ({"zone": "2"}, "eastus", {"zone": "2"}, {}),
    ],
)
def test_a_stored_first_choice_reads_as_a_placement_with_the_same_plan(dev, moved, first_choice, cluster, placement):
    base = AZURE | {"region": "eastus"}
    dev.write(base, **moved, first_choice=first_choice)
    assert (dev.cluster, dev.placement) == (overlay(base, cluster), placement)
    assert fingerprint(dev.plan()) == fingerprint(plan_of(base, **moved))


def test_a_mistake_in_the_first_choice_does_not_block_the_cluster_where_it_is(dev):
    plan = dev.write(AZURE, first_choice={"region": None}).plan()
    assert (plan.region, [each.path for each in fallback_errors(plan)]) == ("westus", [("region",)])


def test_a_key_that_a_stored_move_added_keeps_its_digest(dev):
    dev.write(AZURE, {"more.yaml": "pools: {main: {count: 1}}"}, **pool(spot=True), first_choice=pool(spot=None))
    dev.path.write_text(f"{dev.path.read_text()}  lodger:overrides: {{keys: {{pools.main.spot: unset}}}}\n")
    assert conflicts(dev) == []
    dev.edit("count: 1", "spot: false", "more.yaml")
    assert conflicts(dev) == [("pools", "main", "spot")]
    revise(dev.project, "dev", Target(sets=["tags.a=b"]), (), dev.root)
    assert conflicts(dev) == [("pools", "main", "spot")]


@pytest.mark.parametrize(("name", "first"), [("azure-moved", "westus"), ("gcp-moved", "us-central1")])
def test_a_released_file_is_converted_at_the_next_write_and_stays_where_it_is(dev, name, first):
    shutil.copy(RELEASED / name / "Pulumi.dev.yaml", dev.path)
    text, (here, first_choice) = dev.path.read_text(), dev.places()
    assert first_choice.plan.region == first
    dev.move_to(here)
    assert dev.path.read_text() == text

    revise(dev.project, "dev", Target(sets=["task.run=true"]), (), dev.root)
    assert "first_choice" not in dev.path.read_text()
    assert (dev.placement, dev.plan().pools, dev.plan().zone) == (here.placement, here.plan.pools, here.plan.zone)
    dev.move_to(first_choice)
    assert "placement" not in dev.path.read_text()
    assert dev.plan().region == first
