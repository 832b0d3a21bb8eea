import click

from lodger import clouds
from lodger.catalog import choose
from lodger.catalog.machine import GPU_MEMORY_GB, Machine
from lodger.catalog.request import GpuRequest
from lodger.cli.options import print_table
from lodger.errors import InputError, near_miss
from lodger.spec.models import CLOUD_NAMES, Cloud


@click.command()
@click.option("--cloud", type=click.Choice(list(CLOUD_NAMES), case_sensitive=False), help="Only this cloud.")
@click.option("--gpus", metavar="NAME[:COUNT]", help="Only machines with this GPU, like L4, H100:8 or 80GB+.")
def machines(cloud: Cloud | None, gpus: str | None) -> None:
    """Any other still works when a pool names it."""
    try:
        request = GpuRequest.parse(gpus) if gpus else None
    except ValueError as error:
        raise InputError.at("--gpus", str(error)) from None

    def is_wanted(machine: Machine) -> bool:
        if request is None:
            return True
        any_count = not (gpus or "").rpartition(":")[2].replace(".", "").isdigit()
        return request.accepts_model(machine.gpu.name) if machine.gpu and any_count else request.accepts(machine.gpu)

    rows = [
        (each, machine.name, f"{machine.cpus:g}", f"{machine.memory_gb:g}", machine.gpu or "")
        for each in ([cloud] if cloud else CLOUD_NAMES)
        for machine in clouds.machines(each).machines()
        if machine.choosable and is_wanted(machine)
    ]
    if request and not rows:
        hint = near_miss(request.name, GPU_MEMORY_GB)
        raise InputError.at(
            "--gpus", choose.not_sold(clouds.machines(cloud), [request]) if cloud else f"no machine has {gpus}.{hint}"
        )
    print_table(("CLOUD", "MACHINE", "VCPUS", "MEMORY_GB", "GPUS"), rows)
