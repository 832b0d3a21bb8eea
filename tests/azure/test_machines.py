"""What Lodger chooses, refuses and warns of for Azure's sizes, and its table against the cloud's own."""

import csv
from collections import defaultdict

import pytest

from lodger.azure import machine_setup, machines
from support.common import AZURE, plan_of, pool_of, problems_of, shared, warnings_of

HPC = "microsoft-dsvm:ubuntu-hpc"
TRUSTED = {"trusted_launch": True}


@pytest.mark.parametrize(
    ("pool", "size", "image", "driver"),
    [
        ({"gpus": "GB300:4"}, "ND128isr_GB300_v6", f"{HPC}:2404-gb:latest", "image"),
        ({"gpus": "V100-32GB:8"}, "ND40rs_v2", f"{HPC}:2404-v100:latest", "image"),
        ({"gpus": "MI300X:8"}, "ND96isr_MI300X_v5", f"{HPC}:2404-rocm:latest", "image"),
        ({"gpus": "RTXPRO6000"}, "NC144ds_xl_RTXPRO6000BSE_v6", machine_setup.UBUNTU_FOR_GRID, "grid-extension"),
        ({"gpus": "24GB"}, "NV36ads_A10_v5", machine_setup.UBUNTU_FOR_GRID, "grid-extension"),
        ({"machine": "Standard_NV24ads_V710_v5", "gpus": "V710"}, "NV24ads_V710_v5", machine_setup.UBUNTU, "none"),
    ],
)
def test_the_image_and_driver_for_each_azure_gpu(pool, size, image, driver):
    planned = pool_of(AZURE, **pool)
    setup = machine_setup.setup_for(planned)
    assert (planned.machine.name, setup.image, setup.driver) == (f"Standard_{size}", image, driver)


@pytest.mark.parametrize(
    ("size", "supported"),
    [("D4ps_v6", True), ("D4ps_v5", False), ("DC4as_v5", False), ("ND96asr_v4", False), ("HB120rs_v3", True)],
)
def test_trusted_launch(size, supported):
    assert machines.traits(f"Standard_{size}").trusted_launch == supported


@pytest.mark.parametrize(
    ("size", "image", "problem"),
    [
        ("ND40rs_v2", f"{HPC}:2204:latest", "Use the SKU 2204-v100"),
        ("NC144ds_xl_RTXPRO6000BSE_v6", f"{HPC}:2404:latest", "no GRID driver"),
        ("NV24ads_V710_v5", machine_setup.UBUNTU_GENERATION_1, "generation 1"),
        ("D4ps_v5", machine_setup.UBUNTU, "is for x86"),
        ("ND128isr_GB300_v6", machine_setup.UBUNTU_ARM, "closed modules"),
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


def test_what_lodger_reads_from_a_sizes_name_is_what_azure_lists():
    listed = defaultdict(dict)
    with shared("reference", "azure-prices", "capabilities.csv").open() as file:
        for row in csv.DictReader(file):
            listed[row["size"]][row["capability"]] = row["value"]
    assert len(listed) >= 20
    for size, azure_says in listed.items():
        ours = machines.traits(size)
        assert ours.arm == (azure_says["CpuArchitectureType"] == "Arm64"), size
        assert ours.premium_disks == (azure_says["PremiumIO"] == "True"), size
        assert ours.infiniband == (azure_says["RdmaEnabled"] == "True"), size
        assert ours.nvme == (azure_says.get("DiskControllerTypes") == "NVMe"), size
        assert ours.generation_2 == ("V2" in azure_says["HyperVGenerations"]), size
        assert not ours.accelerated_networking or azure_says["AcceleratedNetworkingEnabled"] == "True", size
