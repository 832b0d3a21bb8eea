"""Where GCP sells what, held against the reference's prices of 2026 and its list of zones from 2023."""

import csv
import re
from collections import defaultdict

import pytest

from lodger.errors import Severity
from lodger.gcp.catalog import machines
from lodger.gcp.ids import region_of
from lodger.planner.defaults import best_zones
from support.common import GCP, plan_of, pool, shared
from support.findings import only

#: What the older list has, and Lodger's newer one does not.
WITHDRAWN = {
    "P4": {"northamerica-northeast1-a"},
    "A100": {"asia-northeast3-a", "asia-southeast1-b", "me-west1-b"},
    "A100-80GB": {"us-east5-b"},
}


def reference(folder, name, delimiter=";"):
    with shared("reference", folder, name).open() as file:
        return list(csv.DictReader(file, delimiter=delimiter))


@pytest.fixture(scope="module")
def listed():
    """By machine or attached GPU, the public zones of the older list."""
    found = defaultdict(set)
    for row in reference("gcp-machines", "machinetypezone.csv") + reference("gcp-machines", "acceleratortypezone.csv"):
        if row["ZONE"] in machines.zones(region_of(row["ZONE"])):
            found[row["NAME"]].add(row["ZONE"])
    return found


def name_of(machine):
    return machines.accelerator_type(machine.gpu.name) if machine.gpu_is_attached else machine.name


def in_region(region, **settings):
    return plan_of(GCP, region=region, zone=None, **pool(**settings))


def warnings_of_zone(plan):
    said = (each for each in plan.findings if each.severity is not Severity.NOTE)
    return [each for each in said if each.path[:1] in (("zone",), ("region",), ("fallbacks",))]


def test_the_regions_are_those_that_have_prices():
    assert set(machines.REGIONS) == {row["region"] for row in reference("gcp-prices", "machines.csv", ",")}


def test_the_table_has_every_zone_of_the_older_list_but_a_few_that_were_withdrawn(listed):
    lost = defaultdict(set)
    choosable = [each for each in machines.machines() if each.choosable]
    for machine in choosable:
        ours = {zone for region in machines.REGIONS for zone in machines.zones_selling(machine, region)}
        assert ours, machine.name
        assert all(zone in machines.zones(region_of(zone)) for zone in ours), machine.name
        for zone in listed[name_of(machine)] - ours:
            lost[machine.gpu.name if machine.gpu else machine.family].add(zone)
    assert sum(bool(listed[name_of(machine)]) for machine in choosable) > 200
    assert lost == WITHDRAWN


def test_n2_gets_a_warning_in_just_the_regions_that_have_no_price_for_it():
    priced = {
        row["region"] for row in reference("gcp-prices", "machines.csv", ",") if row["machine"] == "n2-standard-2"
    }
    assert len(set(machines.REGIONS) - priced) == 3
    plans = (in_region(region, machine="n2-standard-2") for region in machines.REGIONS)
    assert {plan.region for plan in plans if not warnings_of_zone(plan)} == priced


@pytest.mark.parametrize("gpu", ["T4", "P4", "V100", "L4", "A100", "A100-80GB"])
def test_a_new_stack_may_get_each_zone_that_the_older_list_has_for_its_gpu(listed, gpu):
    machine = in_region("us-central1", gpus=gpu).pools[0].machine
    regions = set(map(region_of, listed[name_of(machine)]))
    assert len(regions) > 3
    for region in regions:
        still_listed = {zone for zone in listed[name_of(machine)] if region_of(zone) == region} - WITHDRAWN.get(
            gpu, set()
        )
        best = best_zones(in_region(region, gpus=gpu))
        assert still_listed <= set(best), region
        assert warnings_of_zone(plan_of(GCP, zone=best[0], **pool(gpus=gpu))) == [], region


def test_a_zone_that_lacks_the_machine_gets_a_warning_that_names_another():
    message = only(warnings_of_zone(plan_of(GCP, zone="europe-west3-a", **pool(gpus="T4"))), "zone")
    assert re.findall(r"T4|europe-west3-\w+", message) == ["europe-west3-a", "T4", "europe-west3-b"]
    assert "us-south1-ai1b" in only(warnings_of_zone(in_region("us-south1", tpu="v6e-8")), "zone")


@pytest.mark.parametrize(
    "changes",
    [
        {"zone": "us-central1-f", **pool(gpus="L4", count=0)},
        {"zone": "us-central1-f", **pool(machine="c4-standard-4")},
        {"zone": "us-central1-ai1a", **pool(gpus="H100:8")},
        {"zone": "us-south1-ai1b", **pool(tpu="v6e-8")},
        {**pool(gpus="T4"), "fallbacks": [{"region": "europe-west3"}]},
    ],
)
def test_no_warning_of_what_is_sold_or_not_known(changes):
    assert warnings_of_zone(plan_of(GCP, **changes)) == []
