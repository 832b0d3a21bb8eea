"""The price tables, held against the reference prices from which the script makes them."""

import csv
import subprocess
import sys

import pytest
from click.testing import CliRunner

import build_prices
from lodger.cli.main import main
from lodger.model import clouds
from lodger.model.catalog import Offer
from lodger.model.machine_choice import machine_for
from lodger.settings.models import CLOUD_NAMES, Pool
from support.common import shared

on_both_clouds = pytest.mark.parametrize("cloud", CLOUD_NAMES)


def offer(cloud, region, **pool):
    return clouds.catalog(cloud).offer(machine_for(clouds.catalog(cloud), Pool(**pool)), region)


@on_both_clouds
def test_the_table_is_what_the_script_makes(cloud):
    made = build_prices.table_text(shared("reference"), cloud)
    assert build_prices.table_path(cloud).read_text() == made, "run scripts/build_prices.py"
    assert len(made) < 40_000


@on_both_clouds
@pytest.mark.parametrize("gpus", [True, False], ids=["gpu", "cpu"])
def test_nine_in_ten_prices_are_within_15_percent(cloud, gpus):
    errors = build_prices.errors(shared("reference"), cloud, gpus=gpus)
    assert len(errors) > 900
    assert sum(error <= 0.15 for error in errors) >= 0.9 * len(errors)


def test_the_script_names_a_file_that_its_folder_lacks(tmp_path):
    done = subprocess.run([sys.executable, build_prices.__file__, tmp_path], capture_output=True, text=True)
    assert done.returncode == 2
    assert "machines.csv cannot be read" in done.stderr


@pytest.mark.parametrize(
    ("cloud", "unpriced"),
    [
        ("azure", {"Standard_ND128isr_GB300_v6"}),
        ("gcp", {"a3-edgegpu-8g", "a4-highgpu-8g", "a4x-highgpu-4g", "a4x-maxgpu-4g-metal"}),
    ],
)
def test_only_a_few_machines_that_lodger_can_choose_have_no_price(cloud, unpriced):
    prices = clouds.catalog(cloud)
    regions = prices.table().regions
    choosable = (each for each in clouds.catalog(cloud).machines() if each.choosable)
    assert {each.name for each in choosable if not any(prices.offer(each, at).price for at in regions)} == unpriced


@pytest.mark.parametrize(
    ("cloud", "region", "pool", "price"),
    [
        ("azure", "eastus", {"machine": "Standard_D8as_v5"}, 0.344),
        ("azure", "eastus", {"machine": "Standard_D64ads_v5"}, 3.296),
        ("azure", "eastus", {"machine": "Standard_E48as_v5"}, 2.712),
        ("azure", "eastus", {"machine": "standard_nv16as_v4"}, 0.932),
        ("gcp", "us-central1", {"machine": "n1-standard-8", "gpus": "V100:2"}, 0.38 + 2 * 2.48),
        ("gcp", "asia-south1", {"machine": "n1-standard-4", "gpus": "T4"}, 0.228 + 0.41),
    ],
)
def test_published_prices_of_what_the_reference_or_the_catalog_lacks(cloud, region, pool, price):
    assert offer(cloud, region, **pool).price == pytest.approx(price, rel=0.02)


def test_what_the_table_lacks_is_unknown():
    assert offer("azure", "chinaeast", machine="Standard_D8s_v5") == Offer(None, None)
    assert offer("azure", "eastus", machine="Standard_D8s_v9") == Offer(None, None)
    assert offer("gcp", "us-central1", machine="n1-custom-4-16384", gpus="T4").price is None


def test_a_price_does_not_make_a_machine_sold():
    table = clouds.catalog("gcp").table()
    with shared("reference", "gcp-prices", "machines.csv").open() as file:
        for row in csv.DictReader(file):
            assert bool(table.offer(row["machine"], row["region"]).is_sold) == (row["sold_there"] == "1")
    assert table.offer("a2-highgpu-1g", "europe-west2").is_sold is False
    # The reference's list is older than this machine, and than this region.
    assert table.offer("a3-highgpu-8g", "us-central1").is_sold is None
    assert table.offer("e2-standard-8", "africa-south1").is_sold is None


def machines(*arguments, status=0):
    result = CliRunner().invoke(main, ["machines", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return {line.split()[1]: line.split()[-3:] for line in result.stdout.splitlines()}, result.stderr


def test_machines_says_which_regions_its_prices_are_for():
    rows = machines()[0]
    azure, gcp = (clouds.catalog(cloud).table().as_of for cloud in ("azure", "gcp"))
    assert rows["MACHINE"] == ["REGION", "AS_OF", "ABOUT_USD_PER_HOUR"]
    assert rows["Standard_NC24ads_A100_v4"] == ["eastus", azure, "3.67"]
    assert rows["g2-standard-4"] == ["us-central1", gcp, "0.71"]
    assert rows["a4-highgpu-8g"][-1] == "unknown"


def test_a_region_gives_its_own_prices_and_implies_its_cloud():
    rows = machines("--region", "West Europe")[0]
    assert rows["Standard_D8s_v5"][::2] == ["westeurope", "0.46"]
    assert "n2-standard-8" not in rows
    assert {row[-1] for row in machines("--region", "chinaeast")[0].values()} == {"ABOUT_USD_PER_HOUR", "unknown"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--region", "us-centrl1"], "Did you mean 'us-central1'?"),
        (["--region", "us-central1-a"], "Did you mean 'us-central1'?"),
        (["--region", ""], "Write it like eastus or us-central1."),
        (["--region", "us-east1", "--cloud", "azure"], "us-east1 is on GCP."),
        (["--region", "eastus", "--gpus", "L4"], "Azure does not sell L4"),
    ],
)
def test_a_wrong_region_is_bad_input(arguments, message):
    assert message in machines(*arguments, status=2)[1]


def test_machines_with_a_gpu_come_with_the_regions_that_sell_them():
    rows, said = machines("--gpus", "A100-80GB:1")
    with shared("reference", "azure-prices", "machines.csv").open() as file:
        priced = {row["region"] for row in csv.DictReader(file) if row["size"] == "Standard_NC24ads_A100_v4"}
    assert set(rows["Standard_NC24ads_A100_v4"][-1].split(",")) == priced & set(clouds.catalog("azure").REGIONS)
    assert "on Azure, SOLD_IN has the regions with a price" in said
    # GCP has a price for it in many more.
    assert rows["a2-ultragpu-1g"][-1] == "asia-southeast1,europe-west4,us-central1,us-east4,us-east5"
    assert machines("--gpus", "GB300")[0]["Standard_ND128isr_GB300_v6"][-1] == "unknown"
    assert set(machines("--gpus", "94GB")[0]) == {"MACHINE", "Standard_NC40ads_H100_v5", "Standard_NC80adis_H100_v5"}


def test_machines_names_the_closed_series():
    assert "to new accounts: Fs_v2, Ds_v3." in machines()[1]
    assert machines("--cloud", "gcp")[1] == ""


def test_machines_lists_the_tpus():
    assert {"v5p-8", "v6e-1", "v6e-8", "tpu7x-8"} < machines("--tpus")[0].keys()
    rows = machines("--tpus", "--region", "us-east1")[0]
    assert rows["v6e-8"][-2:] == [f"{offer('gcp', 'us-east1', tpu='v6e-8').price:.2f}", "us-east1-d"]
    assert "v5p-8" not in rows
    assert "knows none in Azure" in machines("--tpus", "--cloud", "azure", status=2)[1]
    assert "cannot go with --gpus" in machines("--tpus", "--gpus", "L4", status=2)[1]
    assert "v6e-8 is a TPU. Pass --tpus" in machines("--gpus", "v6e-8", status=2)[1]
