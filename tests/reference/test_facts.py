"""Facts from the clouds' documents and the drivers' source. docs/what-is-checked.md names the source of each."""

import subprocess

import pytest
import yaml

from lodger.azure import machine_setup as azure_setup
from lodger.azure import machines as azure
from lodger.gcp import machine_setup as gcp_setup
from lodger.gcp import machines as gcp
from lodger.plan.boot import INSTALL_NVIDIA_DRIVER
from support.common import AZURE, GCP, plan_of, problems_of

HPC = "microsoft-dsvm:ubuntu-hpc"
TRUSTED = {"trusted_launch": True}


def pool_of(base, **pool):
    return plan_of(base, pools={"main": pool}).pools[0]


def warnings_of(base, pool, **changes):
    warnings = plan_of(base, pools={"main": pool}, **changes).warnings
    return " ".join(each for each in warnings if each.startswith("pools.main"))


@pytest.mark.parametrize(
    ("pool", "size", "image", "driver"),
    [
        ({"gpus": "GB300:4"}, "ND128isr_GB300_v6", f"{HPC}:2404-gb:latest", "image"),
        ({"gpus": "V100-32GB:8"}, "ND40rs_v2", f"{HPC}:2404-v100:latest", "image"),
        ({"gpus": "MI300X:8"}, "ND96isr_MI300X_v5", f"{HPC}:2404-rocm:latest", "image"),
        ({"gpus": "RTXPRO6000"}, "NC144ds_xl_RTXPRO6000BSE_v6", azure_setup.UBUNTU_FOR_GRID, "grid-extension"),
        ({"gpus": "24GB"}, "NV36ads_A10_v5", azure_setup.UBUNTU_FOR_GRID, "grid-extension"),
        ({"machine": "Standard_NV24ads_V710_v5", "gpus": "V710"}, "NV24ads_V710_v5", azure_setup.UBUNTU, "none"),
    ],
)
def test_the_image_and_driver_for_each_azure_gpu(pool, size, image, driver):
    planned = pool_of(AZURE, **pool)
    setup = azure_setup.setup_for(planned)
    assert (planned.machine.name, setup.image, setup.driver) == (f"Standard_{size}", image, driver)


@pytest.mark.parametrize(
    ("size", "supported"),
    [("D4ps_v6", True), ("D4ps_v5", False), ("DC4as_v5", False), ("ND96asr_v4", False), ("HB120rs_v3", True)],
)
def test_trusted_launch(size, supported):
    assert azure.traits(f"Standard_{size}").trusted_launch == supported


@pytest.mark.parametrize(
    ("size", "image", "problem"),
    [
        ("ND40rs_v2", f"{HPC}:2204:latest", "Use the SKU 2204-v100"),
        ("NC144ds_xl_RTXPRO6000BSE_v6", f"{HPC}:2404:latest", "no GRID driver"),
        ("NV24ads_V710_v5", azure_setup.UBUNTU_GENERATION_1, "generation 1"),
        ("D4ps_v5", azure_setup.UBUNTU, "is for x86"),
        ("ND128isr_GB300_v6", azure_setup.UBUNTU_ARM, "closed modules"),
    ],
)
def test_an_azure_image_that_cannot_work(size, image, problem):
    (found,) = problems_of(AZURE, pools={"main": {"machine": f"Standard_{size}", "image": image}})
    assert problem in found


def test_trusted_launch_boots_a_gallery_image_but_no_managed_one():
    home = "/subscriptions/0/resourceGroups/images/providers/Microsoft.Compute"
    assert plan_of(AZURE, azure=TRUSTED, pools={"main": {"image": f"{home}/galleries/team/images/base"}}).nodes
    (found,) = problems_of(AZURE, azure=TRUSTED, pools={"main": {"image": f"{home}/images/base"}})
    assert "managed image" in found


def test_azure_nodes_that_would_lack_a_driver():
    assert "Install AMD's" in warnings_of(AZURE, {"machine": "Standard_NV24ads_V710_v5"})
    assert "Fabric Manager" in warnings_of(AZURE, {"gpus": "H100:8", "gpu_driver": "install"})
    assert "Install AMD's" in warnings_of(AZURE, {"machine": "Standard_NG32ads_V620_v1"})
    assert warnings_of(AZURE, {"gpus": "H100:8"}) == ""


def test_gcp_has_retired_the_p100():
    (found,) = problems_of(GCP, pools={"main": {"gpus": "P100"}})
    assert "has retired P100" in found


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
        "on demand": warnings_of(GCP, {"machine": machine}),
        "spot": warnings_of(GCP, {"machine": machine, "spot": True}),
        "reservation": warnings_of(GCP, {"machine": machine, "reservation": "mine"}),
        "flex-start": warnings_of(GCP, {"machine": machine}, gcp={"flex_start": {"run_duration": "1h"}}),
    }
    assert {way for way, warning in warned.items() if not warning} == ways


def test_a4x_needs_a_reservation():
    assert "only with a reservation," in warnings_of(GCP, {"machine": "a4x-highgpu-4g", "spot": True})
    assert warnings_of(GCP, {"machine": "a4x-highgpu-4g", "reservation": "mine"}) == ""


def test_only_a_reserved_block_takes_a_new_placement_policy():
    both = {"reservation": "mine", "close_placement": True}
    assert "placement policy of its reservation" in warnings_of(GCP, {"machine": "a2-ultragpu-1g", **both})
    assert warnings_of(GCP, {"machine": "a4-highgpu-8g", **both}) == ""


def test_no_instance_gets_a_family_that_the_provider_cannot_match():
    default = gcp_setup.setup_for(pool_of(GCP, gpus="L4")).image
    assert "/family/" not in default
    pools = {"main": {"gpus": "L4", "image": default.replace("/global/images/", "/global/images/family/")}}
    (found,) = problems_of(GCP, pools=pools)
    assert "replaces nodes at every up" in found
    assert plan_of(GCP, pools=pools, gcp={"flex_start": {"run_duration": "1h"}}).queued_pools


def test_a_family_of_your_own_must_be_in_its_images_names():
    assert "contains 'base'" in warnings_of(GCP, {"image": "projects/mine/global/images/family/base"})
    assert warnings_of(GCP, {"image": "projects/debian-cloud/global/images/family/debian-12"}) == ""


def test_compact_placement():
    offered = ["m3-ultramem-32", "c4d-standard-4", "z3-highmem-192-highlssd-metal", "g2-standard-4", "n2-standard-2"]
    others = ["c4a-standard-4", "z3-highmem-88", "n4-standard-2", "e2-standard-2"]
    assert [name for name in offered + others if gcp.traits(name).compact_placement] == offered


def test_bare_metal_has_no_gvnic_and_no_persistent_disk():
    setup = gcp_setup.setup_for(pool_of(GCP, machine="c3-standard-192-metal"))
    assert (setup.gvnic, setup.disk_type) == (False, "hyperdisk-balanced")


def test_part_of_a_gpu_on_gcp_needs_its_own_driver_and_an_account():
    pool = {"gpus": "RTXPRO6000:0.5", "image": "projects/mine/global/images/vgpu"}
    assert "vGPU driver" in warnings_of(GCP, pool)
    assert "vGPU driver" in warnings_of(GCP, {"gpus": pool["gpus"]}, identity={"grants": []})
    assert warnings_of(GCP, pool, identity={"grants": []}) == ""


def test_the_closed_modules_do_not_drive_blackwell():
    (found,) = problems_of(GCP, pools={"main": {"gpus": "RTXPRO6000", "gpu_driver": "install"}})
    assert "closed modules" in found


@pytest.mark.parametrize(
    ("has_module", "installed"),
    [(True, ""), (False, "install --yes linux-headers-6.8.0-1-gcp nvidia-dkms-580-server\n")],
)
def test_boot_data_builds_the_module_only_for_a_kernel_that_lacks_it(tmp_path, has_module, installed):
    programs = {"modprobe": "test -e module", "uname": "echo 6.8.0-1-gcp", "apt-get": 'echo "$@"; : >module'}
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    if has_module:
        (tmp_path / "module").touch()
    command = ["/bin/sh", "-c", "\n".join(yaml.safe_load(INSTALL_NVIDIA_DRIVER)["runcmd"])]
    ran = subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, installed)
