import csv
from collections import defaultdict

import pytest

from lodger.model import clouds
from lodger.settings.models import Pool
from support.common import AZURE, GCP, plan_of, shared
from support.findings import at, pool_warnings


def cheapest_machine(region, pool, **more):
    base = GCP if "-" in region else AZURE
    return plan_of(base, region=region, zone=None, pools={"main": pool}, **more).pools[0].machine


@pytest.mark.parametrize(
    ("region", "pool", "machine"),
    [
        ("westus", {"cpus": "8+"}, "Standard_D8as_v5"),
        ("us-central1", {"cpus": "8+"}, "e2-standard-8"),
        ("us-central1", {"gpus": "8GB+"}, "n1-standard-4 T4:1"),
        # Never starved, unless the pool asks for that little.
        ("us-central1", {}, "e2-standard-2"),
        ("us-central1", {"cpus": "1+"}, "e2-standard-2"),
        ("us-central1", {"gpus": "T4:4"}, "n1-standard-16 T4:4"),
        ("us-central1", {"cpus": 8, "memory_gb": "8+"}, "e2-highcpu-8"),
        # A series that is closed to new subscriptions, only if nothing else fits.
        ("eastus", {"cpus": 8, "memory_gb": 16}, "Standard_D8ls_v5"),
        ("eastus", {"cpus": 72}, "Standard_F72s_v2"),
        # The order of gpus counts for more than the price, but not for more than what is sold.
        ("us-central1", {"gpus": ["A100", "T4"]}, "a2-highgpu-1g A100:1"),
        ("europe-west2", {"gpus": ["A100", "T4"]}, "n1-standard-4 T4:1"),
        ("europe-west2", {"gpus": "A100"}, "a2-highgpu-1g A100:1"),
        ("ukwest", {"gpus": ["A100:8", "H200:8"]}, "Standard_ND96isr_H200_v5 H200:8"),
        ("us-central1", {"gpus": ["B200:8", "T4"], "spot": True}, "a4-highgpu-8g B200:8"),
        # Not sold on demand.
        ("us-central1", {"gpus": ["H100", "A100"]}, "a2-highgpu-1g A100:1"),
        ("us-central1", {"gpus": ["H100", "A100"], "spot": True}, "a3-highgpu-1g H100:1"),
        ("us-central1", {"gpus": "H100"}, "a3-highgpu-1g H100:1"),
        # AMD's is cheaper, but would not run CUDA.
        ("westus3", {"gpus": "140GB+:8"}, "Standard_ND96isr_H200_v5 H200:8"),
        ("westus3", {"gpus": "amd:140GB+:8"}, "Standard_ND96isr_MI300X_v5 MI300X:8"),
        # What the pool's other settings need.
        ("us-central1", {"cpus": "8+", "close_placement": True}, "n2d-standard-8"),
        ("us-central1", {"gpus": "40GB+", "scratch": "/scratch"}, "a2-ultragpu-1g A100-80GB:1"),
        ("us-central1", {"gpus": "80GB+", "gpu_driver": "install"}, "a2-ultragpu-1g A100-80GB:1"),
        ("us-central1", {"gpus": ["H200:8", "A100"], "reservation": "ours"}, "a3-ultragpu-8g H200:8"),
        ("us-central1", {"machine": "n2-standard-8"}, "n2-standard-8"),
        # Without prices, the smallest.
        ("chinaeast", {"cpus": "8+"}, "Standard_D8s_v5"),
    ],
)
def test_the_cheapest_machine(region, pool, machine):
    found = cheapest_machine(region, pool)
    assert f"{found.name} {found.gpu or ''}".strip() == machine


def test_a_flex_start_pool_is_not_on_demand():
    assert cheapest_machine("us-central1", {"gpus": ["H100", "A100"]}, gcp={"flex_start": {}}).name == "a3-highgpu-1g"


def test_only_an_allowed_machine():
    assert cheapest_machine("us-central1", {"cpus": "8+"}, allowed_machines=["N2-*", "c3-*"]).name == "n2-standard-8"


@pytest.mark.parametrize("spot", [False, True])
def test_the_choice_avoids_just_the_machines_of_which_gcp_plans_warn(spot):
    for machine in clouds.catalog("gcp").machines():
        if machine.gpu and not machine.gpu_is_attached:
            found = at(pool_warnings(GCP, {"machine": machine.name, "spot": spot}), "pools.main")
            # Part of a GPU has a warning of its own at this key.
            is_warned = any("vGPU" not in each.message for each in found)
            assert clouds.catalog("gcp").suits(machine, Pool(spot=spot), False) != is_warned, machine.name


@pytest.mark.parametrize("cpus", [2, 16, 48, 96])
def test_in_each_gcp_region_no_machine_that_the_reference_lists_is_cheaper(cpus):
    fed = {
        each.name
        for each in clouds.catalog("gcp").machines()
        if each.choosable and not each.gpu and each.cpus >= cpus and each.memory_gb >= 4 * each.cpus
    }
    sold = defaultdict(dict)
    with shared("reference", "gcp-prices", "machines.csv").open() as file:
        for row in csv.DictReader(file):
            if row["machine"] in fed and row["sold_there"] == "1":
                sold[row["region"]][row["machine"]] = float(row["usd_hour"])
    assert len(sold) > 30
    for region, among in sold.items():
        chosen = cheapest_machine(region, {"cpus": f"{cpus}+"}).name
        assert among[chosen] <= min(among.values()) * 1.01, region
