"""Mistakes in `fallbacks`, and the zones that stand in for them."""

import csv
from collections import defaultdict

import pytest

from lodger.config.project import Project, write_project
from lodger.config.target import Target
from lodger.errors import InputError, Topic
from lodger.model import clouds
from lodger.settings.layers import merge
from support.common import AZURE, GCP, KEY, plan_of, pool, shared
from support.findings import fallback_errors, keys, notes, only, task_warnings, warnings

EAST = {"zone": "us-east4-a"}
KMS_KEY = "projects/vault/locations/{}/keyRings/ml/cryptoKeys/disks"
L4 = merge(GCP, pool(machine="g2-standard-4"))

#: Each has the key of its one error, and the name or value that the message must give, if there is one.
MISTAKES = [
    (GCP, "us-central1-b", "fallbacks[0]", "{zone: "),
    (GCP, [EAST, None], "fallbacks[1]", "{zone: "),
    (GCP, [EAST] * 51, "fallbacks", "51"),
    (GCP, [{"zoen": "a"}], "fallbacks[0].zoen", "'zone'"),
    (GCP, [{"zone": "b"}], "fallbacks[0].zone", "'b'"),
    (GCP, [{"region": "us-west1", **EAST}], "fallbacks[0].zone", "us-west1"),
    (GCP, [{"pools": {"mian": {}}}], "fallbacks[0].pools.mian", "'main'"),
    (GCP, [{"pools": {"main": 2}}], "fallbacks[0].pools.main", ""),
    (GCP, [pool(gpus="L40S")], "fallbacks[0].pools.main.gpus", "L40S"),
    (GCP, [pool(machine="big")], "fallbacks[0].pools.main.machine", "'big'"),
    *(
        (GCP, [{key: value}], f"fallbacks[0].{key}", "")
        for key, value in {"name": "a", "unique_id": "a", "protect": True, "fallbacks": []}.items()
    ),
    (L4, [pool(machine="e2-standard-4")], "fallbacks[0].pools.main.machine", "gpus: null"),
    (merge(L4, pool(gpus="L4")), [pool(machine="n1-standard-4")], "fallbacks[0].pools.main.machine", "gpus: null"),
    (merge(GCP, {"gcp": {"subnet": "ml"}}), [EAST], "fallbacks[0].zone", "gcp.subnet"),
    (merge(GCP, {"gcp": {"kms_key": KMS_KEY.format("us-central1")}}), [EAST], "fallbacks[0]", "gcp.kms_key"),
    (merge(GCP, pool(reservation="r")), [{"region": "us-central1"}], "fallbacks[0].region", "pools.main.reservation"),
    *(
        (merge(AZURE, {"azure": {key: value}}), [{"region": "eastus", **more}], "fallbacks[0].region", f"azure.{key}")
        for key, value in {"subnet": "g/net/ml", "route_table": "g/out", "disk_encryption_set": "g/keys"}.items()
        for more in ({}, {"azure": {key: value}})
    ),
]


@pytest.mark.parametrize(("base", "fallbacks", "key", "named"), MISTAKES)
def test_a_mistake_is_a_warning_that_the_commands_refuse(base, fallbacks, key, named):
    plan = plan_of(base, fallbacks=fallbacks)
    [problem] = fallback_errors(plan)
    assert (keys([problem]), problem.where) == ([key], f"{key} (lodger:cluster)")
    assert named in problem.message
    assert str(problem) in plan.warnings
    assert not task_warnings(plan)
    with pytest.raises(InputError):
        plan.require_sound_task()


@pytest.mark.parametrize(
    ("base", "fallback"),
    [
        (merge(GCP, {"gcp": {"kms_key": KMS_KEY.format("global")}}), EAST),
        (merge(GCP, {"gcp": {"subnet": "ml"}}), {"zone": "us-central1-b"}),
        (merge(GCP, pool(reservation="r")), {**EAST, **pool(reservation=None)}),
        (merge(AZURE, {"azure": {"subnet": "g/net/ml"}}), {"region": "eastus", "azure": {"subnet": "g/east/ml"}}),
        ({**GCP, "name": "same"}, {"name": "same", **EAST}),
    ],
)
def test_what_can_come_along_is_no_mistake(base, fallback):
    plan = plan_of(base, fallbacks=[fallback])
    assert not fallback_errors(plan)
    assert plan.spec.fallbacks == (fallback,)


def test_a_fallback_that_is_doubtful_or_idle_is_told_of():
    plan = plan_of(GCP, fallbacks=[{"zone": "us-centarl1-a"}, {"zone": "us-central1-a"}])
    assert "'us-central1'" in only(warnings(plan, Topic.FALLBACKS), "fallbacks[0]")
    assert [(each.where, each.topic) for each in notes(plan)] == [("fallbacks[1] (lodger:cluster)", Topic.FALLBACKS)]


def test_too_many_are_refused_before_any_is_resolved():
    plan = plan_of(GCP, fallbacks=[EAST] * 20_000)
    assert ([each.path for each in fallback_errors(plan)], len(plan.choices)) == ([("fallbacks",)], 1)


def test_a_mistake_has_its_line(tmp_path):
    write_project(tmp_path)
    cluster = ["cloud: azure", "region: westus", f"ssh: {{public_key: {KEY}}}", "pools: {main: {}}", "fallbacks:"]
    lines = ["config:\n  lodger:cluster:", *cluster, "  - region: eastus", "    zone: 12"]
    Project.require(tmp_path).stack_path("dev").write_text("\n    ".join(lines))
    [problem] = fallback_errors(Target("dev").load(tmp_path).plan)
    assert problem.where == "fallbacks[0].zone (stacks/Pulumi.dev.yaml:9)"


def test_gcps_zones_are_those_that_gcloud_lists():
    listed = defaultdict(list)
    with shared("reference", "gcp-machines", "zones.csv").open() as file:
        for row in csv.DictReader(file, delimiter=";"):
            listed[row["REGION"]].append(row["NAME"])
    assert len(listed) > 30
    assert {region: clouds.catalog("gcp").zones(region) for region in listed} == listed


def test_azure_has_zones_in_some_regions_only():
    zones = clouds.catalog("azure").zones
    assert (zones("eastus"), zones("westus"), zones("east")) == (["1", "2", "3"], [], [])
