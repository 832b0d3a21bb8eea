"""`lodger machines`."""

from collections.abc import Iterator, Sequence

import click

from lodger.cli.options import print_table, say_notes
from lodger.errors import InputError, near_miss
from lodger.model import clouds, machine_choice
from lodger.model.catalog import GPU_MEMORY_GB, GpuRequest, Machine, is_tpu
from lodger.planner import defaults
from lodger.planner.summary import amount
from lodger.settings.models import CLOUD_NAMES, Cloud


@click.command()
@click.option("--cloud", type=click.Choice(list(CLOUD_NAMES), case_sensitive=False), help="List only this cloud.")
@click.option("--gpus", metavar="NAME[:COUNT]", help="List only machines with this GPU, like L4, H100:8 or 80GB+.")
@click.option("--tpus", is_flag=True, help="List GCP's TPUs instead, with their zones.")
@click.option("--region", metavar="REGION", help="Show this region's prices, and only its cloud's machines.")
def machines(cloud: Cloud | None, gpus: str | None, tpus: bool, region: str | None) -> None:
    """A pool can also name a machine type that is not listed.

    A price is the on-demand list price of the machine alone, without disks, addresses, traffic, buckets or image
    licences. It does not mean that the region sells the machine. With --gpus, the last column lists regions that do.
    """
    if region is not None:
        cloud, region = _find_region(region, cloud)
    regions = {each: region or clouds.catalog(each).table().home for each in CLOUD_NAMES if cloud in (None, each)}
    if tpus and gpus:
        raise InputError.at("--tpus", "cannot go with --gpus. Pass one of the two.")
    if gpus and is_tpu(gpus):
        raise InputError.at("--gpus", f"{gpus} is a TPU. Pass --tpus instead.")
    if tpus:
        _print_tpus(list(regions), region)
        return
    found = [(each, machine) for each in regions for machine in _choosable(each, gpus)]
    if gpus and not found:
        request = GpuRequest.parse(gpus)
        hint = near_miss(request.name, GPU_MEMORY_GB)
        raise InputError.at(
            "--gpus",
            machine_choice.not_sold(clouds.catalog(cloud), [request]) if cloud else f"no machine has {gpus}.{hint}",
        )

    def row(cloud: Cloud, machine: Machine) -> Iterator[object]:
        yield from (cloud, machine.name, f"{machine.cpus:g}", f"{machine.memory_gb:g}", machine.gpu or "")
        yield from (regions[cloud], clouds.catalog(cloud).table().as_of, _price(cloud, machine, regions[cloud]))
        if gpus:
            yield ",".join(_regions_selling(cloud, machine)) or "unknown"

    header = ("CLOUD", "MACHINE", "VCPUS", "MEMORY_GB", "GPUS", "REGION", "AS_OF", "ABOUT_USD_PER_HOUR")
    print_table((*header, "SOLD_IN") if gpus else header, [list(row(*each)) for each in found])
    say_notes(list(_notes(found, has_regions=bool(gpus))))


def _choosable(cloud: Cloud, gpus: str | None) -> list[Machine]:
    listed = [machine for machine in clouds.catalog(cloud).machines() if machine.choosable]
    if not gpus:
        return listed
    try:
        request = GpuRequest.parse(gpus)
    except ValueError as error:
        raise InputError.at("--gpus", str(error)) from None
    if gpus.rpartition(":")[2].replace(".", "").isdigit():
        return [each for each in listed if request.accepts(each.gpu)]
    return [each for each in listed if each.gpu and request.accepts_model(each.gpu.name, each.gpu.memory_gb)]


def _price(cloud: Cloud, machine: Machine, region: str) -> str:
    found = clouds.catalog(cloud).offer(machine, region).price
    return "unknown" if found is None else amount(found)


def _regions_selling(cloud: Cloud, machine: Machine) -> list[str]:
    offers = {region: defaults.availability_of(cloud, machine, region) for region in clouds.catalog(cloud).REGIONS}
    return [region for region, each in offers.items() if each.is_sold or (each.is_sold is None and each.price)]


def _notes(found: Sequence[tuple[Cloud, Machine]], *, has_regions: bool) -> Iterator[str]:
    for cloud in dict.fromkeys(cloud for cloud, _ in found):
        own, home = [machine for each, machine in found if each == cloud], clouds.catalog(cloud).table().home
        if closed := dict.fromkeys(machine.family for machine in own if machine.is_closed):
            yield f"{CLOUD_NAMES[cloud]} has closed these series to new accounts: {', '.join(closed)}."
        if has_regions and any(clouds.catalog(cloud).zones_selling(machine, home) is None for machine in own):
            yield f"on {CLOUD_NAMES[cloud]}, SOLD_IN has the regions with a price. An account may be offered fewer."


def _print_tpus(on: Sequence[Cloud], region: str | None) -> None:
    rows = []
    for cloud in on:
        rules = clouds.catalog(cloud)
        regions = [region] if region else rules.REGIONS
        for host in rules.tpu_hosts():
            prices = [price for each in regions if (price := clouds.catalog(cloud).offer(host, each).price)]
            size = (host.tpu and host.tpu.name, host.name, f"{host.cpus:g}", f"{host.memory_gb:g}")
            if zones := [zone for each in regions for zone in rules.zones_selling(host, each) or ()]:
                rows.append((cloud, *size, amount(min(prices)) if prices else "unknown", ",".join(zones)))
    if not rows:
        raise InputError.at("--tpus", f"Lodger knows none in {region or CLOUD_NAMES[on[0]]}. Pass --tpus alone.")
    print_table(("CLOUD", "TPU", "MACHINE", "VCPUS", "MEMORY_GB", "FROM_USD_PER_HOUR", "SOLD_IN"), rows)
    say_notes(["these have one host. A larger TPU, like v6e-16 or v5p-32, is a slice of hosts with four chips each."])


def _find_region(written: str, cloud: Cloud | None) -> tuple[Cloud, str]:
    region = written.replace(" ", "").lower()
    cloud_of = {
        name: each
        for each in CLOUD_NAMES
        for name in (*clouds.catalog(each).REGIONS, *clouds.catalog(each).table().regions)
    }
    if region not in cloud_of:
        hint = near_miss(region, (name for name, each in cloud_of.items() if cloud in (None, each)))
        examples = " or ".join(clouds.catalog(each).table().home for each in CLOUD_NAMES if cloud in (None, each))
        raise InputError.at("--region", f"Lodger knows no region '{written}'.{hint or f' Write it like {examples}.'}")
    if cloud not in (None, cloud_of[region]):
        raise InputError.at("--region", f"{region} is on {CLOUD_NAMES[cloud_of[region]]}. Change or remove --cloud.")
    return cloud_of[region], region
