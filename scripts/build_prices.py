"""Writes each cloud's prices.json from a folder of reference prices, and prints how close it comes to them.

    python scripts/build_prices.py FOLDER

NOTICE gives the source of each figure. The folder must hold these files, with these columns:

    azure-prices/machines.csv              size, region, usd_hour
    gcp-prices/machines.csv                machine, region, usd_hour, sold_there (0 or 1)
    gcp-prices/disks.csv                   type (hdd, balanced or ssd), region, usd_gb_month
    gcp-machines/acceleratortypezone.csv   NAME, ZONE (separated by semicolons)
    SOURCES.tsv                            file, data_date (a row for each cloud's machines.csv)
"""

import argparse
import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from lodger.model import clouds
from lodger.model.catalog import SOLD_LETTERS, Machine
from lodger.settings.models import CLOUD_NAMES, Cloud

PACKAGE = Path(__file__).parents[1] / "components" / "lodger"
HOMES: dict[Cloud, str] = {"azure": "eastus", "gcp": "us-central1"}

#: Azure's AMD families, which the reference lacks: the Intel family of the same sizes, and the share of its price.
_AMD_FAMILIES = {"Das_v5": ("s_v5", 0.9), "Dads_v5": ("ds_v5", 0.915), "Eas_v5": ("s_v5", 0.9)}
_AMD_SHARES = dict.fromkeys(("centralindia", "jioindiacentral", "jioindiawest"), 0.55)
#: What GCP's reference lacks: the price in us-central1, and the item whose regional factors it takes.
_GCP_EXTRAS = {
    "nvidia-tesla-t4": (0.35, "a2-highgpu-1g"),
    "nvidia-tesla-p4": (0.60, "a2-highgpu-1g"),
    "nvidia-tesla-v100": (2.48, "a2-highgpu-1g"),
    "a3-ultragpu-8g": (84.81, "a3-highgpu-8g"),
    "hyperdisk-balanced": (0.08, "pd-balanced"),
}
_GCP_DISKS = {"hdd": "pd-standard", "balanced": "pd-balanced", "ssd": "pd-ssd"}


@dataclass
class Item:
    """A machine or a GPU, priced by the hour, or a type of disk, priced by the GB and month."""

    family: str
    prices: dict[str, float] = field(default_factory=dict)
    #: Where a list of what is sold names it, and where such a list could have and does not.
    sold: dict[str, bool] = field(default_factory=dict)


def _rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def reference_prices(folder: Path, cloud: Cloud) -> Iterator[tuple[Machine, str, float]]:
    for row in _rows(folder / f"{cloud}-prices" / "machines.csv"):
        if machine := clouds.catalog(cloud).unlisted(row.get("size") or row["machine"]):
            yield machine, row["region"], float(row["usd_hour"])


def _add_for_azure(items: dict[str, Item], folder: Path) -> None:
    for machine in clouds.catalog("azure").machines():
        if machine.family in _AMD_FAMILIES and machine.name not in items:
            ending, share = _AMD_FAMILIES[machine.family]
            intel = items[f"Standard_{machine.family[0]}{machine.cpus}{ending}"].prices
            prices = {region: price * _AMD_SHARES.get(region, share) for region, price in intel.items()}
            items[machine.name] = Item(machine.family, prices)


def _add_for_gcp(items: dict[str, Item], folder: Path) -> None:
    for row in _rows(folder / "gcp-prices" / "disks.csv"):
        name = _GCP_DISKS[row["type"]]
        items.setdefault(name, Item(name)).prices[row["region"]] = float(row["usd_gb_month"])
    for name, (price, like) in _GCP_EXTRAS.items():
        model = items[like].prices
        prices = {region: price * each / model[HOMES["gcp"]] for region, each in model.items()}
        items.setdefault(name, Item(name, prices))

    machines = _rows(folder / "gcp-prices" / "machines.csv")
    gpus = _rows(folder / "gcp-machines" / "acceleratortypezone.csv", ";")
    listed = {(row["machine"], row["region"]) for row in machines if row["sold_there"] == "1"}
    listed |= {(row["NAME"], row["ZONE"].rpartition("-")[0]) for row in gpus}
    # The lists say nothing of a machine or a region that is newer than they are.
    names, regions = ({pair[side] for pair in listed} for side in (0, 1))
    for name in names & items.keys():
        items[name].sold = {region: (name, region) in listed for region in regions}


def _items(folder: Path, cloud: Cloud) -> dict[str, Item]:
    items: dict[str, Item] = {}
    for machine, region, price in reference_prices(folder, cloud):
        items.setdefault(machine.name, Item(machine.family)).prices[region] = price
    {"azure": _add_for_azure, "gcp": _add_for_gcp}[cloud](items, folder)
    return items


def _group(members: dict[str, Item], regions: list[str], home: str) -> dict[str, object]:
    """The members have prices in the same regions."""
    priced = next(iter(members.values())).prices
    anchor = home if home in priced else min(priced)

    def factor(region: str) -> float:
        return round(median(item.prices[region] / item.prices[anchor] for item in members.values()), 3)

    return {
        "base": {name.lower(): round(item.prices[anchor], 4) for name, item in members.items()},
        "factors": [factor(region) if region in priced else None for region in regions],
    }


def table_text(folder: Path, cloud: Cloud) -> str:
    items = _items(folder, cloud)
    regions = sorted({region for item in items.values() for region in item.prices})
    alike: dict[tuple[str, frozenset[str], str], dict[str, Item]] = defaultdict(dict)
    for name, item in sorted(items.items()):
        # A cloud does not sell what it has no price for.
        sold = (item.sold.get(region, None if region in item.prices else False) for region in regions)
        alike[item.family, frozenset(item.prices), "".join(SOLD_LETTERS[each] for each in sold)][name] = item
    groups = [_group(members, regions, HOMES[cloud]) | {"sold": sold} for (_, _, sold), members in alike.items()]
    dates = {row["file"]: row["data_date"] for row in _rows(folder / "SOURCES.tsv", "\t")}
    head = {"as_of": dates[f"{cloud}-prices/machines.csv"], "home": HOMES[cloud], "regions": regions}
    # One group a line, so that a change of price is easy to review.
    lines = ",\n".join(json.dumps(group, separators=(",", ":")) for group in groups)
    return f'{json.dumps(head)[:-1]}, "groups": [\n{lines}\n]}}\n'


def table_path(cloud: Cloud) -> Path:
    return PACKAGE / cloud / "catalog" / "prices.json"


def errors(folder: Path, cloud: Cloud, *, gpus: bool) -> list[float]:
    """How far Lodger's price is from each of the reference's, as a share of that, in rising order."""
    return sorted(
        abs((clouds.catalog(cloud).offer(machine, region).price or 0) / price - 1)
        for machine, region, price in reference_prices(folder, cloud)
        if machine.accelerator == gpus
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="The reference prices.")
    folder = parser.parse_args().folder
    try:
        texts = {cloud: table_text(folder, cloud) for cloud in CLOUD_NAMES}
    except OSError as error:
        parser.error(f"{error.filename} cannot be read: {error.strerror}. See --help.")
    except (KeyError, ValueError) as error:
        parser.error(f"{folder} does not hold what --help describes: {error!r}")
    for cloud, text in texts.items():
        table_path(cloud).write_text(text, encoding="utf-8")
        for kind in ("GPU", "CPU"):
            found = errors(folder, cloud, gpus=kind == "GPU")
            close = sum(error <= 0.15 for error in found) / len(found)
            print(
                f"{CLOUD_NAMES[cloud]} {kind}: {close:.1%} of {len(found)} prices within 15%, "
                f"95th percentile {found[len(found) * 95 // 100]:.1%}, worst {found[-1]:.1%}"
            )


if __name__ == "__main__":
    main()
