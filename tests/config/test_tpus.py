"""TPUs as SkyPilot and Ray spell them."""

from pathlib import Path

import pytest

from lodger.config.project import write_project
from lodger.config.target import Target
from lodger.launch.new_stack import prepare
from support.common import KEY
from support.findings import keys, note, notes, task_warning

RAY = {"provider": {"type": "gcp", "region": "us-east1", "availability_zone": "us-east1-d"}}


def sky(resources):
    return f"resources: {{zone: us-east1-d, {resources}}}"


@pytest.mark.parametrize(
    ("resources", "tpu"),
    [
        ("accelerators: tpu-v6e-8", "v6e-8"),
        ("accelerators: {tpu-v6e-16: 1}, instance_type: TPU-VM", "v6e-16"),
        ("accelerators: [tpu-v2-8, tpu-v5p-8]", "v5p-8"),
        ("accelerators: tpu-v6e-4, accelerator_args: {tpu_vm: true}", "v6e-4"),
    ],
)
def test_a_skypilot_tpu_implies_gcp(files, resources, tpu):
    plan = files.plan(sky(resources))
    assert (plan.cloud, plan.pools[0].machine.tpu.name) == ("gcp", tpu)
    assert not [key for key in keys(notes(plan)) if key.startswith("resources.") and key != "resources.accelerators"]


def test_a_runtime_version_gets_a_note(files):
    plan = files.plan(sky("accelerators: tpu-v6e-8, accelerator_args: {runtime_version: v2-alpha-tpuv6e}"))
    assert note(plan, "resources.accelerator_args.runtime_version")


def test_a_stack_that_got_the_gpu_of_a_list_keeps_it_and_falls_back_on_the_tpu(files):
    plan = files.plan(sky("infra: gcp, ordered: [{accelerators: tpu-v6e-1}, {accelerators: L4}]"))
    assert str(plan.pools[0].machine.gpu) == "L4:1"
    assert [each["pools"]["main"]["tpu"] for each in plan.spec.fallbacks] == ["tpu-v6e-1"]
    assert note(plan, "resources.ordered[0]")


@pytest.mark.parametrize(
    "shape", [{"acceleratorType": "v6e-16"}, {"acceleratorConfig": {"type": "V6E", "topology": "4x4"}}], ids=str
)
def test_a_ray_node_type_is_one_slice(files, shape):
    config = {
        **shape,
        "runtimeVersion": "v2-alpha-tpuv6e",
        "schedulingConfig": {"preemptible": True},
        "networkConfig": {"enableExternalIps": False},
    }
    types = {"head": {"node_config": {}}, "tpu": {"min_workers": 1, "max_workers": 1, "node_config": config}}
    plan = files.plan({**RAY, "head_node_type": "head", "available_node_types": types})
    own = plan.pools[1]
    assert (own.machine.tpu.name, own.count, own.settings.spot, plan.spec.public_ips) == ("v6e-16", 4, True, "head")
    assert note(plan, "available_node_types.tpu.node_config.runtimeVersion")


def test_init_writes_nothing_that_would_stop_a_tpu(files):
    write_project(Path.cwd())
    Path("a.yaml").write_text(sky("accelerators: tpu-v6e-8, use_spot: true, autostop: {idle_minutes: 10, down: true}"))
    target = Target(None, ["a.yaml"], [f"ssh.public_key={KEY}", "gcp.project=my-project"])
    new = prepare("dev", target, [], Path.cwd(), force=False)
    assert (new.plan.pools[0].stops_on_eviction, new.plan.spec.auto_stop.rules) == (False, {})
    assert "lodger down" in task_warning(new.plan, "resources.autostop").message
    assert "nodes stop" not in " ".join(map(str, new.findings))
    assert "machine" not in new.text
