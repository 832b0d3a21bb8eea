"""The machines and zone that `lodger init` writes down are those that every other command chooses."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.config.project import Project
from lodger.config.target import Target
from lodger.launch.revision import revise
from lodger.settings.layers import merge_layers
from support.common import KEY

STACK_FILE = Path("stacks/Pulumi.dev.yaml")
ON_GCP = ("cloud=gcp", "region=us-central1", "gcp.project=my-project")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def init(*sets, flags=()):
    arguments = ["init", "dev", *flags, *(f"--set={each}" for each in (f"ssh.public_key={KEY}", *sets))]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stderr


def again(*sets, flags=()):
    return init(*sets, flags=("--force", *flags))


def cluster():
    return yaml.safe_load(STACK_FILE.read_text())["config"]["lodger:cluster"]


def written(pool="main"):
    return cluster()["pools"][pool]


def machine():
    found = Target("dev").load(Path.cwd()).plan.pools[0].machine
    return f"{found.name} {found.gpu or ''}".strip()


def test_the_cheapest_is_written_down_and_priced():
    said = init(*ON_GCP, "pools.main.cpus=8+")
    assert written()["machine"] == "e2-standard-8"
    assert "cost while running: about $0.31 an hour" in said
    assert "n2-standard" not in said


def test_the_attached_gpu_is_written_down_too():
    init(*ON_GCP, "region=europe-west2", "pools.main.gpus=[V100, T4]")
    assert (written()["machine"], machine()) == ("n1-standard-4", "n1-standard-4 T4:1")


def test_a_flex_start_pool_may_have_what_is_not_sold_on_demand():
    init(*ON_GCP, "pools.main.gpus=[H100, A100]", "gcp.flex_start={}")
    assert machine() == "a3-highgpu-1g H100:1"


def test_a_note_when_nothing_that_fits_is_known_to_be_sold():
    assert "is sold in ukwest" in init("cloud=azure", "region=ukwest", "pools.main.gpus=T4")
    assert "is sold in" not in again("cloud=azure", "region=eastus", "pools.main.gpus=T4")
    assert "Nor does the rest of europe-west2" in again(*ON_GCP, "region=europe-west2", "pools.main.gpus=A100")
    assert " not sell" not in again(*ON_GCP, "pools.main.gpus=A100")


def test_force_leaves_the_machine_to_the_state_which_alone_knows_what_is_deployed():
    init(*ON_GCP, "pools.main.machine=n2-standard-8")
    again(*ON_GCP, "pools.main.cpus=8+", "pools.more.machine=n2d-standard-8", "head=main")
    assert cluster()["pools"] == {"main": {"cpus": "8+"}, "more": {"machine": "n2d-standard-8"}}


@pytest.mark.parametrize(
    ("settings", "zone", "expected"),
    [
        (["region=europe-west3", "pools.main.gpus=T4"], "europe-west3-b", "n1-standard-4 T4:1"),
        (["region=us-east4", "pools.main.gpus=A100-80GB"], "us-east4-c", "a2-ultragpu-1g A100-80GB:1"),
        (["pools.main.gpus=L4", "pools.more.gpus=H200:8", "head=main"], "us-central1-b", "g2-standard-4 L4:1"),
        (["pools.main.tpu=v6e-8"], "us-central1-b", "ct6e-standard-8t"),
        (["pools.main.tpu=tpu7x-8"], "us-central1-c", "tpu7x-standard-4t"),
        # Only a zone that needs an opt-in sells it.
        (["region=us-south1", "pools.main.tpu=v6e-8"], "us-south1-a", "ct6e-standard-8t"),
        (["region=europe-north2", "pools.main.cpus=8+"], "europe-north2-a", "e2-standard-8"),
        (["region=asia-southeast3", "pools.main.cpus=8+"], "asia-southeast3-a", "n4-standard-8"),
        # L4 has reached this region since the list that the prices come with.
        (["region=europe-west2", "pools.main.gpus=[L4, T4]"], "europe-west2-a", "g2-standard-4 L4:1"),
        # A zone that is given stays, and the machine follows it.
        (["zone=us-central1-f", "pools.main.gpus=[L4, T4]"], "us-central1-f", "n1-standard-4 T4:1"),
        (["zone=us-central1-f", "pools.main.gpus=L4"], "us-central1-f", "g2-standard-4 L4:1"),
    ],
)
def test_the_zone_and_the_machine_go_together(settings, zone, expected):
    init(*ON_GCP, *settings)
    assert (cluster()["zone"], machine()) == (zone, expected)


def test_force_keeps_the_zone_of_a_stack_that_stays_in_its_region():
    said = init(*ON_GCP, "region=europe-west3", "pools.main.gpus=T4", "pools.main.count=2")
    assert "zone: is europe-west3-b, because" in said
    assert "pools.main.disk_gb: is 250, because" in said
    again(*ON_GCP, "region=europe-west3", "pools.main.count=3")
    assert cluster()["zone"] == "europe-west3-b"
    again(*ON_GCP, "region=us-west2", "pools.main.gpus=T4")
    assert "zone" not in cluster()


def choices(plan):
    pool = plan.pools[-1]
    return plan.zone, pool.machine.name, pool.image.rpartition("/")[2], pool.settings.disk_gb, pool.stops_on_eviction


@pytest.mark.parametrize(
    ("place", "pool", "expected"),
    [
        (
            ["cloud=azure", "region=eastus"],
            ["machine=Standard_ND96amsr_v4", "spot=true"],
            (None, "Standard_ND96amsr_v4", "microsoft-dsvm:ubuntu-hpc:2404:latest", 256, True),
        ),
        (
            ["cloud=azure", "region=eastus"],
            ["cpus=8", "memory_gb=16"],
            (None, "Standard_D8ls_v5", "Canonical:ubuntu-24_04-lts:server:latest", 256, False),
        ),
        (
            [*ON_GCP, "region=europe-west3"],
            ["gpus=T4", "count=2", "spot=true"],
            ("europe-west3-b", "n1-standard-4", "ubuntu-accelerator-2404-amd64-with-nvidia-580-v20260522", 250, True),
        ),
    ],
)
def test_init_show_launch_and_a_file_written_by_hand_agree(place, pool, expected):
    sets = [*place, *(f"pools.main.{each}" for each in pool)]
    assert choices(Target(sets=sets).load(Path.cwd()).plan) == expected

    init(*sets)
    assert choices(Target("dev").load(Path.cwd()).plan) == expected

    by_hand = merge_layers(Target(sets=sets).set_layers())
    STACK_FILE.write_text(json.dumps({"config": {"lodger:cluster": by_hand}}))
    assert choices(Target("dev").load(Path.cwd()).plan) == expected

    STACK_FILE.write_text(json.dumps({"config": {"lodger:cluster": by_hand | {"pools": {"idle": {"count": 0}}}}}))
    edit = Target(sets=[*sets, "head=main"])
    revise(Project.require(Path.cwd()), "dev", edit, [], Path.cwd())
    plan = Target("dev").load(Path.cwd()).plan
    assert choices(replace(plan, pools=plan.pools[:1])) == expected


def test_show_says_that_a_deployed_stack_may_differ():
    def notes(*target):
        return str(json.loads(CliRunner().invoke(main, ["show", "--json", *target]).stdout)["notes"])

    init(*ON_GCP, "pools.main.spot=true")
    assert "A deployed pool keeps its own image, disk_gb, on_eviction, which may differ" in notes("dev")
    assert "deployed" not in notes(*(f"--set={each}" for each in (*ON_GCP, "pools.main.spot=true")))
