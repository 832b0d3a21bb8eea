"""Chooses the cheapest machine that fits a pool, or checks the one that it names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from math import inf, log

from lodger.errors import near_miss
from lodger.model.catalog import (
    AMD_GPUS,
    GPU_MEMORY_GB,
    RETIRED_GPUS,
    Gpu,
    GpuRequest,
    Machine,
    Offer,
    describe,
    has_amount,
    is_tpu,
)
from lodger.model.clouds import Catalog
from lodger.settings.models import CLOUD_NAMES, Pool

#: Neither cloud sells these GPUs. Their memory tells which of those on sale are the nearest.
_SOLD_ELSEWHERE_GB = {"A10G": 24, "A40": 48, "L40": 48, "L40S": 48, "A6000": 48, "B100": 180, "GH200": 96}


class NoMachineError(Exception):
    """`key` is the pool's setting at fault, and `against` the one that it contradicts."""

    def __init__(self, key: str, message: str, against: str | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.against = against


def machine_for(
    catalog: Catalog,
    pool: Pool,
    allowed: Sequence[str] = (),
    offer: Callable[[Machine], Offer] = lambda machine: Offer(),
    suits: Callable[[Machine], bool] = lambda machine: True,
) -> Machine:
    """Where `offer` tells no prices, the smallest that fits passes for the cheapest."""
    if pool.tpu is not None or is_tpu(pool.machine or ""):
        machine = _tpu_host(catalog, pool)
    elif pool.machine is None:
        fitting = _fitting(catalog, pool, allowed)
        return min(fitting, key=lambda each: (not suits(each), _rank(each, pool, fitting[each], offer(each))))
    else:
        requests = _gpu_requests(pool.gpus)
        machine = _with_gpus(catalog, _named(catalog, pool.machine), requests)
    if not _is_allowed(machine, allowed):
        raise NoMachineError("machine", f"{machine.name} is not among allowed_machines. Change one of the two.")
    if not has_amount(pool.cpus, machine.cpus):
        raise _contradiction(machine, "cpus", pool.cpus)
    if not has_amount(pool.memory_gb, machine.memory_gb, machine.cpus):
        raise _contradiction(machine, "memory_gb", pool.memory_gb)
    return machine


def machine_if_any(catalog: Catalog, pool: Pool) -> Machine | None:
    try:
        return machine_for(catalog, pool)
    except NoMachineError:
        return None


def gpus_to_pin(pool: Pool, machine: Machine) -> dict[str, str]:
    """A machine's name does not tell which GPU was attached, so `gpus` must, unless the pool names just that one."""
    is_open = machine.gpu_is_attached and [str(GpuRequest.parse(each)) for each in pool.gpus] != [str(machine.gpu)]
    return {"gpus": str(machine.gpu)} if is_open else {}


def _rank(machine: Machine, pool: Pool, place_in_gpus: int, offer: Offer) -> tuple[float, ...]:
    """Cheaper and smaller is better, but an amount that the pool leaves open should not starve the node."""
    cpus, memory_gb, gpu = machine.cpus or 0, machine.memory_gb or 0, machine.gpu
    few_cpus = pool.cpus is None and cpus < (4 * gpu.count if gpu else 2)
    is_lone_core = cpus == 1 and pool.cpus != 1  # One family has it, and few zones have that.
    little_memory = pool.memory_gb is None and memory_gb < 3.5 * cpus
    # Most tasks are built for CUDA on x86.
    is_unusual = machine.arm or (gpu is not None and gpu.name in AMD_GPUS)
    flaws = (offer.is_sold is False, place_in_gpus, few_cpus or is_lone_core, little_memory, is_unusual)
    size = (GPU_MEMORY_GB[gpu.name] if gpu else 0, cpus, memory_gb)
    return (*flaws, not offer.is_sold, offer.price or inf, *size)


def _tpu_host(catalog: Catalog, pool: Pool) -> Machine:
    key = "machine" if pool.tpu is None else "tpu"
    try:
        host = catalog.tpu_host(pool.tpu, pool.machine)
    except ValueError as error:
        raise NoMachineError(key, str(error)) from None
    if pool.machine is not None and pool.machine.lower() != host.name:
        raise NoMachineError("machine", f"{pool.machine} is not {host.name}, the host for the {pool.tpu}", "tpu")
    if pool.gpus:
        raise NoMachineError(key, f"{host.tpu} does not give the {' or '.join(pool.gpus)}", "gpus")
    return host


def _gpu_requests(written: Sequence[str]) -> list[GpuRequest]:
    if written and all(map(is_tpu, written)):
        raise NoMachineError("gpus", f"{written[0]} is a TPU. Put it under the pool's tpu instead.")
    try:
        return [GpuRequest.parse(text) for text in written]
    except ValueError as error:
        raise NoMachineError("gpus", str(error)) from None


def _named(catalog: Catalog, name: str) -> Machine:
    listed = (each for each in catalog.machines() if each.name.lower() == name.lower())
    if machine := next(listed, None) or catalog.unlisted(name):
        return machine
    hint = near_miss(name, (each.name for each in catalog.machines()))
    raise NoMachineError(
        "machine",
        f"'{name}' is not the name of a machine on {CLOUD_NAMES[catalog.CLOUD]}, like {catalog.EXAMPLE}.{hint} "
        f"See: lodger machines --cloud {catalog.CLOUD}",
    )


def _with_gpus(catalog: Catalog, machine: Machine, requests: Sequence[GpuRequest]) -> Machine:
    if not requests or any(request.accepts(machine.gpu) for request in requests):
        return machine
    if machine.accelerator and machine.gpu is None:
        return replace(machine, gpu=Gpu(requests[0].name, requests[0].count))
    for request in requests:
        for attached in catalog.with_attached_gpus(machine, request.count):
            if request.accepts(attached.gpu):
                return attached
    if not any(request.accepts(each.gpu) for request in requests for each in catalog.machines()):
        raise NoMachineError("gpus", not_sold(catalog, requests))
    raise _contradiction(machine, "gpus", " or ".join(map(str, requests)))


def _contradiction(machine: Machine, key: str, asked: object) -> NoMachineError:
    at_fault = "tpu" if machine.tpu else "machine"
    return NoMachineError(at_fault, f"{machine.name} ({describe(machine)}) does not give the {asked}", key)


def _is_allowed(machine: Machine, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(machine.name.lower(), pattern.lower()) for pattern in patterns)


def _fitting(catalog: Catalog, pool: Pool, allowed: Sequence[str]) -> dict[Machine, int]:
    """Returns the machines that fit, each with the place of the first entry of `gpus` that it meets."""
    requests = _gpu_requests(pool.gpus)
    on_sale = [each for each in catalog.machines() if each.choosable]
    places = {} if requests else {each: 0 for each in on_sale if not each.accelerator}
    for place, request in enumerate(requests):
        places |= {each: place for each in on_sale if request.accepts(each.gpu) and each not in places}
    if requests and not places:
        raise NoMachineError("gpus", not_sold(catalog, requests))
    if found := {each: place for each, place in places.items() if _fits(each, pool) and _is_allowed(each, allowed)}:
        return found
    raise _nothing_fits(catalog, pool, list(places))


def is_known_to_fit(machine: Machine, pool: Pool, allowed: Sequence[str]) -> bool:
    """Takes nothing on trust, unlike for a machine that the pool names. GPUs must have been asked for."""
    if machine.tpu or pool.tpu:
        return False
    requests = _gpu_requests(pool.gpus)
    has_gpus = any(request.accepts(machine.gpu) for request in requests) if requests else not machine.accelerator
    has_size = _fits(machine, pool) and (machine.cpus is not None or not (pool.cpus or pool.memory_gb))
    return has_gpus and has_size and _is_allowed(machine, allowed)


def _fits(machine: Machine, pool: Pool) -> bool:
    return has_amount(pool.cpus, machine.cpus) and has_amount(pool.memory_gb, machine.memory_gb, machine.cpus)


def _nothing_fits(catalog: Catalog, pool: Pool, candidates: Sequence[Machine]) -> NoMachineError:
    asked = {"gpus": " or ".join(pool.gpus), "cpus": pool.cpus, "memory_gb": pool.memory_gb}
    wish = ", ".join(f"{key} {value}" for key, value in asked.items() if value) or "any size"
    if any(_fits(machine, pool) for machine in candidates):
        return NoMachineError("machine", f"no machine with {wish} is among allowed_machines. Name one, or allow more.")
    cpus_exist = any(has_amount(pool.cpus, machine.cpus) for machine in candidates)
    has_memory = any(has_amount(pool.memory_gb, each.memory_gb, each.cpus) for each in candidates)
    is_memory = cpus_exist and (not has_memory or not isinstance(pool.cpus, int | float))
    key, amount = ("memory_gb", str(pool.memory_gb)) if is_memory else ("cpus", str(pool.cpus))
    number = float(amount.rstrip("+x"))
    nearest = min(candidates, key=lambda machine: abs(_amount_of(machine, key, amount) - number))
    is_too_much = amount[-1] in "+x" or all(_amount_of(each, key, amount) < number for each in candidates)
    fix = "Ask for less" if is_too_much else f"Write {amount}+ for at least that much"
    return NoMachineError(
        key,
        f"no machine that Lodger knows on {CLOUD_NAMES[catalog.CLOUD]} has {wish}. "
        f"The nearest is {nearest.name} ({describe(nearest)}). {fix}, or name a machine.",
    )


def _amount_of(machine: Machine, key: str, asked: str) -> float:
    amount: float = getattr(machine, key) or 0
    return amount / (machine.cpus or 1) if asked.endswith("x") else amount


def not_sold(catalog: Catalog, requests: Sequence[GpuRequest]) -> str:
    first = requests[0]
    sold = list(dict.fromkeys(each.gpu for each in catalog.machines() if each.gpu and each.choosable))
    retired = {each.gpu.name for each in catalog.machines() if each.gpu and each.retired} | RETIRED_GPUS
    memory = (GPU_MEMORY_GB | _SOLD_ELSEWHERE_GB).get(first.name.upper())
    hint = "" if memory else near_miss(first.name, GPU_MEMORY_GB)

    def distance(gpu: Gpu) -> tuple[bool, float]:
        is_related = first.accepts_model(gpu.name) or gpu.name.split("-")[0] == first.name.split("-")[0]
        memory_gap = abs(log(GPU_MEMORY_GB[gpu.name] / memory)) if memory else 0
        return not is_related, abs(log(gpu.count / first.count)) + memory_gap

    verb = "has retired" if all(request.name in retired for request in requests) else "does not sell"
    nearest = ", ".join(map(str, sorted(sold, key=distance)[:4]))
    return (
        f"{CLOUD_NAMES[catalog.CLOUD]} {verb} {' or '.join(map(str, requests))}.{hint} "
        f"The nearest choices are {nearest}. See: lodger machines --cloud {catalog.CLOUD}"
    )
