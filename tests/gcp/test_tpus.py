"""TPU pools: their names, what they declare, and what is refused."""

import csv
import re
from math import prod

import pytest

from lodger.gcp.catalog.tpus import GENERATIONS
from lodger.model.deferred import offline
from lodger.planner.summary import as_settings, estimate, summary
from lodger.settings.layers import merge
from support.blueprints import Declared
from support.common import AZURE, GCP, plan_of, pool, shared
from support.findings import fallback_errors, keys, note, notes, only, pool_warnings, problems_of
from support.gcp_checks import Account

OF_GROUPS = {"RegionInstanceTemplate", "ResourcePolicy", "InstanceGroupManager", "ResizeRequest"}
FLEX_START = {"gcp": {"flex_start": {"run_duration": "1h"}}}
EAST = merge(GCP, {"zone": "us-east1-d"})


@pytest.mark.parametrize(
    ("settings", "name", "machine", "topology", "hosts"),
    [
        ({"tpu": "v6e-1"}, "v6e-1", "ct6e-standard-1t", "1x1", 1),
        ({"tpu": "TPU-V6E-8:1"}, "v6e-8", "ct6e-standard-8t", "2x4", 1),
        ({"tpu": "v6e-8", "machine": "ct6e-standard-4t"}, "v6e-8", "ct6e-standard-4t", "2x4", 2),
        ({"tpu": "v6e-4x4"}, "v6e-16", "ct6e-standard-4t", "4x4", 4),
        ({"tpu": "v6e-256"}, "v6e-256", "ct6e-standard-4t", "16x16", 64),
        ({"tpu": "v5p-8"}, "v5p-8", "ct5p-hightpu-4t", "2x2x1", 1),
        ({"tpu": "v5p-64"}, "v5p-64", "ct5p-hightpu-4t", "2x4x4", 8),
        ({"tpu": "v5p-512"}, "v5p-512", "ct5p-hightpu-4t", "4x8x8", 64),
        ({"tpu": "v5p-4x4x16"}, "v5p-4x4x16", "ct5p-hightpu-4t", "4x4x16", 64),
        ({"tpu": "TPU7x-16"}, "tpu7x-16", "tpu7x-standard-4t", "2x2x2", 2),
        ({"tpu": "tpu-v7x-8"}, "tpu7x-8", "tpu7x-standard-4t", "2x2x1", 1),
        ({"machine": "CT6E-standard-4t"}, "v6e-4", "ct6e-standard-4t", "2x2", 1),
    ],
)
def test_a_name_decides_the_hosts_and_show_gives_it_back(settings, name, machine, topology, hosts):
    plan = plan_of(GCP, **pool(**settings))
    [own] = plan.pools
    assert (own.machine.tpu.name, own.machine.name, own.machine.tpu.topology) == (name, machine, topology)
    assert (own.count, own.is_queued) == (hosts, hosts > 1)
    assert hosts * own.machine.tpu.chips_per_host == prod(map(int, topology.split("x")))
    assert plan_of(as_settings(plan)).pools[0].machine == own.machine


def test_the_hosts_are_as_gcloud_lists_them():
    with shared("reference", "gcp-machines", "machinetypes.csv").open() as file:
        listed = {
            row["NAME"]: (int(row["CPUS"]), float(row["MEMORY_GB"])) for row in csv.DictReader(file, delimiter=";")
        }
    hosts = [host for generation in GENERATIONS for host in generation.hosts.values()]
    assert hosts == [(name, *listed[name]) for name, _, _ in hosts]


@pytest.mark.parametrize(
    ("key", "value", "nearest"),
    [
        ("tpu", "v2-8", ["v6e-4", "v5p-8"]),
        ("tpu", "v4-64", ["v6e-32", "v5p-64"]),
        ("tpu", "tpu-v5litepod-16", ["v6e-16", "v5p-32"]),
        ("machine", "ct5lp-hightpu-8t", ["v6e-8", "v5p-16"]),
        ("tpu", "v6e-12", ["v6e-16"]),
        ("tpu", "v5p-9", ["v5p-8"]),
        ("tpu", "v6e-0", ["v6e-1"]),
        ("tpu", "v6e-2x2x2", ["v6e-8"]),
    ],
)
def test_a_tpu_that_cannot_be_had_is_refused_with_the_nearest_that_can(key, value, nearest):
    message = only(problems_of(GCP, **pool(**{key: value})), f"pools.main.{key}")
    assert re.findall(r"v(?:6e|5p)-\d+", message.replace(value, "")) == nearest


@pytest.mark.parametrize(
    ("changes", "key", "named"),
    [
        (pool(tpu="v6e"), "tpu", "v6e-8"),
        (pool(tpu="v6e-8:2"), "tpu", "count"),
        (pool(tpu="v5p-12288"), "tpu", "1000"),
        (pool(gpus="v6e-8"), "gpus", " tpu"),
        (pool(tpu="v6e-8", gpus="L4"), "tpu", "pools.main.gpus"),
        (pool(tpu="v6e-1", cpus="64+"), "tpu", "pools.main.cpus"),
        (pool(tpu="v6e-16", machine="n2-standard-8"), "machine", "ct6e-standard-4t"),
        (pool(tpu="v6e-16", count=4), "count", "4 hosts"),
        (pool(tpu="v6e-1", spot=True, on_eviction="stop"), "on_eviction", "TPU"),
        (pool(tpu="v6e-16", disks={"data": {"gb": 10, "path": "/d"}}), "disks", "bucket"),
        (pool(tpu="v6e-16", close_placement=True), "close_placement", "ct6e-standard-4t"),
        (merge(pool(tpu="v6e-1", spot=True), FLEX_START), "spot", "gcp.flex_start"),
    ],
)
def test_a_mistake_names_its_key_and_the_fix(changes, key, named):
    assert named in only(problems_of(GCP, **changes), f"pools.main.{key}")


def test_azure_has_none():
    assert "gcp" in only(problems_of(AZURE, **pool(tpu="v6e-8")), "pools.main.tpu")


@pytest.mark.parametrize("tpu", ["v6e-1", "v6e-16"])
@pytest.mark.parametrize(("rule", "value"), [("idle", "30m"), ("after", "8h"), ("at", "19:00")])
def test_no_automatic_stop_goes_with_a_tpu(tpu, rule, value):
    assert "pulumi destroy" in only(problems_of(GCP, auto_stop={rule: value}, **pool(tpu=tpu)), f"auto_stop.{rule}")


def test_one_host_is_a_plain_instance_that_no_edit_stops_and_that_needs_no_right_on_groups():
    declared = Declared(GCP, **pool(tpu="v6e-8", count=2))
    assert not declared.kinds & OF_GROUPS
    assert [each["allow_stopping_for_update"] for each in declared.all("Instance")] == [False, False]
    assert "service_account" not in declared.all("Instance")[0]
    unwanted = ("Group", "Template", "Policies", "instances.stop", "instances.start", "setMachineType")
    assert [need.permission for need in declared.needs if any(word in need.permission for word in unwanted)] == []


def test_a_slice_is_a_bulk_group_and_a_cpu_pool_beside_it_is_plain():
    declared = Declared(GCP, head="main", pools={"train": {"tpu": "v5p-32"}})
    group = declared.one("InstanceGroupManager")
    assert (group["target_size"], group["target_size_policies"]) == (4, [{"mode": "BULK"}])
    assert declared.one("ResourcePolicy")["workload_policy"]["accelerator_topology"] == "2x2x4"
    assert declared.one("Instance")["machine_type"] == "e2-standard-2"
    assert "ResizeRequest" not in declared.kinds
    assert not Declared(GCP, head="main", pools={"train": {"tpu": "v5p-32", "count": 0}}).kinds & OF_GROUPS


@pytest.mark.parametrize(
    ("changes", "model", "ending", "restarts"),
    [
        ({}, "STANDARD", None, True),
        (pool(spot=True), "SPOT", "STOP", False),
        (pool(reservation="mine"), "RESERVATION_BOUND", "DELETE", True),
        (FLEX_START, "FLEX_START", "DELETE", True),
    ],
)
def test_each_way_to_buy_a_slice(changes, model, ending, restarts):
    scheduling = Declared(merge(GCP, pool(tpu="v6e-16")), **changes).one("RegionInstanceTemplate")["scheduling"]
    fields = ("provisioning_model", "instance_termination_action", "automatic_restart", "on_host_maintenance")
    assert [scheduling[key] for key in fields] == [model, ending, restarts, "TERMINATE"]


def test_flex_start_queues_single_hosts_in_a_group_without_a_topology():
    declared = Declared(GCP, **FLEX_START, **pool(tpu="v6e-4", count=3))
    assert declared.kinds & OF_GROUPS == {"RegionInstanceTemplate", "InstanceGroupManager"}
    assert declared.one("InstanceGroupManager")["target_size"] == 3


def test_two_topologies_of_as_many_hosts_are_two_groups():
    names = {
        offline(Declared(GCP, **pool(tpu=tpu)).one("InstanceGroupManager")["name"]) for tpu in ("v5p-512", "v5p-4x4x16")
    }
    assert len(names) == 2


def test_what_needs_googles_leave_or_has_no_effect_is_said():
    assert "allowlist" in only(pool_warnings(GCP, {"tpu": "tpu7x-8", "spot": True}), "pools.main")
    assert pool_warnings(GCP, {"tpu": "tpu7x-8"}) == []
    beside = {"head": "main", "pools": {"train": {"tpu": "v6e-16"}}}
    assert "[train]" in note(plan_of(GCP, task={"run": "x"}, **beside), "task.pools").message
    assert "task.pools" not in keys(notes(plan_of(GCP, task={"run": "x", "pools": ["train"]}, **beside)))
    assert keys(notes(plan_of(GCP, **pool(attempt=2)))) == ["pools.main.attempt"]


def test_the_price_is_by_the_chip_and_a_stop_does_not_lower_it():
    cost = estimate(plan_of(EAST, **pool(tpu="v6e-16")))
    assert cost.running.hourly == cost.stopped.hourly == pytest.approx(16 * 2.70, abs=0.5)
    assert not cost.running.is_ceiling
    unknown = estimate(plan_of(GCP, zone="europe-west4-a", **pool(tpu="v6e-16")))
    assert unknown.running.hourly is None
    assert "elsewhere pool main costs from $43.20 an hour" in unknown.running.in_full
    assert "TPUs cannot stop" in summary(plan_of(EAST, **pool(tpu="v6e-1")))


@pytest.mark.parametrize(
    ("settings", "limit", "verdict"),
    [({"tpu": "v6e-8"}, 8, "passes"), ({"tpu": "v6e-8"}, 4, "stops"), ({"tpu": "v6e-16"}, 8, "warns")],
)
def test_the_quota_check_counts_chips_and_a_slice_waits_for_them(settings, limit, verdict):
    assert Account().verdict(pool(**settings), quotas=[f"TPUS_PER_TPU_FAMILY={limit}", "CPUS_ALL_REGIONS=0"]) == verdict


@pytest.mark.parametrize(
    ("first", "fallback", "machine"),
    [
        ({"machine": "g2-standard-4", "gpus": "L4"}, {"tpu": "v6e-1"}, "ct6e-standard-1t"),
        ({"tpu": "v6e-8"}, {"tpu": "v5p-16"}, "ct5p-hightpu-4t"),
        ({"tpu": "v6e-8"}, {"gpus": "L4"}, "g2-standard-4"),
        ({"tpu": "v6e-8"}, {"machine": "a2-highgpu-1g"}, "a2-highgpu-1g"),
    ],
)
def test_a_fallback_goes_between_tpus_and_gpus(first, fallback, machine):
    settings = merge(GCP, pool(**first))
    _, choice = plan_of(settings, fallbacks=[pool(**fallback)]).choices
    assert plan_of(settings, **choice.override).pools[0].machine.name == machine


def test_a_fallback_does_not_drop_the_tpu_unasked():
    problems = fallback_errors(plan_of(GCP, fallbacks=[pool(machine="e2-standard-4")], **pool(tpu="v6e-8")))
    assert "tpu: null" in only(problems, "fallbacks[0].pools.main.machine")
