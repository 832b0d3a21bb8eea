"""What Lodger chooses, refuses and warns of for GCP's machine types, and its table against the cloud's own."""

import csv

import pytest

from lodger.gcp.catalog import machines
from support.common import GCP, pool_of, shared
from support.findings import keys, only, pool_warnings, problems_of


def test_gcp_has_retired_the_p100():
    assert "retired" in only(problems_of(GCP, pools={"main": {"gpus": "P100"}}), "pools.main.gpus")


@pytest.mark.parametrize(
    ("machine", "ways"),
    [
        ("a3-highgpu-1g", {"spot", "flex-start"}),
        ("a3-highgpu-4g", {"spot", "flex-start"}),
        ("a3-highgpu-8g", {"on demand", "spot", "flex-start", "reservation"}),
        ("a3-ultragpu-8g", {"spot", "flex-start", "reservation"}),
        ("a4-highgpu-8g", {"spot", "flex-start", "reservation"}),
    ],
)
def test_how_gcp_sells_a_type(machine, ways):
    warned = {
        "on demand": pool_warnings(GCP, {"machine": machine}),
        "spot": pool_warnings(GCP, {"machine": machine, "spot": True}),
        "reservation": pool_warnings(GCP, {"machine": machine, "reservation": "mine"}),
        "flex-start": pool_warnings(GCP, {"machine": machine}, gcp={"flex_start": {"run_duration": "1h"}}),
    }
    assert {way for way, warning in warned.items() if not warning} == ways


def test_a4x_needs_a_reservation():
    message = only(pool_warnings(GCP, {"machine": "a4x-highgpu-4g", "spot": True}), "pools.main")
    assert [way for way in ("reservation", "spot", "flex_start") if way in message] == ["reservation"]
    assert pool_warnings(GCP, {"machine": "a4x-highgpu-4g", "reservation": "mine"}) == []


def test_only_a_reserved_block_takes_a_new_placement_policy():
    both = {"reservation": "mine", "close_placement": True}
    assert "close_placement" in only(pool_warnings(GCP, {"machine": "a2-ultragpu-1g", **both}), "pools.main")
    assert pool_warnings(GCP, {"machine": "a4-highgpu-8g", **both}) == []


def test_the_default_gpu_image_is_no_family_since_the_provider_cannot_match_it():
    assert "/family/" not in machines.setup_for(pool_of(GCP, gpus="L4")).image


def test_compact_placement():
    offered = ["m3-ultramem-32", "c4d-standard-4", "z3-highmem-192-highlssd-metal", "g2-standard-4", "n2-standard-2"]
    others = ["c4a-standard-4", "z3-highmem-88", "n4-standard-2", "e2-standard-2"]
    assert [name for name in offered + others if machines.traits(name).compact_placement] == offered


def test_bare_metal_has_no_gvnic_and_no_persistent_disk():
    setup = machines.setup_for(pool_of(GCP, machine="c3-standard-192-metal"))
    assert (setup.gvnic, setup.disk_type) == (False, "hyperdisk-balanced")


def test_part_of_a_gpu_on_gcp_needs_its_own_driver_and_an_account():
    pool = {"gpus": "RTXPRO6000:0.5", "image": "projects/mine/global/images/vgpu"}
    assert "vGPU" in only(pool_warnings(GCP, pool), "pools.main")
    assert "vGPU" in only(pool_warnings(GCP, {"gpus": pool["gpus"]}, identity={"grants": []}), "pools.main")
    assert pool_warnings(GCP, pool, identity={"grants": []}) == []


def test_the_closed_modules_do_not_drive_blackwell():
    problems = problems_of(GCP, pools={"main": {"gpus": "RTXPRO6000", "gpu_driver": "install"}})
    assert keys(problems) == ["pools.main.gpu_driver"]


def reference(name):
    with shared("reference", "gcp-machines", name).open() as file:
        return list(csv.DictReader(file, delimiter=";"))


def test_the_gcp_table_agrees_with_googles_list():
    listed = {row["NAME"]: (float(row["CPUS"]), float(row["MEMORY_GB"])) for row in reference("machinetypes.csv")}
    ours = {machine.name: (machine.cpus, machine.memory_gb) for machine in machines.machines()}
    assert {name: (size, listed.get(name)) for name, size in ours.items() if size != listed.get(name)} == {}


def test_every_gcp_gpu_family_is_in_the_table():
    families = {machines.traits(row["NAME"]).family for row in reference("machinetypes.csv") if row["NAME"][0] in "ag"}
    assert families - {"g1"} <= {machine.family for machine in machines.machines() if machine.gpu}
    types = {row["NAME"] for row in reference("acceleratortypezone.csv")}
    assert set(map(machines.accelerator_type, machines.ATTACHED_GPUS)) <= types
