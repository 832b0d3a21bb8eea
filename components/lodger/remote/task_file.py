"""A task from `lodger run --task`, which takes the place of the stack's and must fit the nodes that are there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lodger import clouds
from lodger.catalog.choose import NoMachineError, machine_for
from lodger.catalog.machine import Machine
from lodger.catalog.request import GpuRequest, describe, has_amount
from lodger.config.formats.read import InputFile, read_layers
from lodger.config.target import Loaded
from lodger.errors import InputError
from lodger.plan.model import Plan
from lodger.spec.findings import Findings
from lodger.spec.layers import Layer, merge, merge_layers
from lodger.spec.models import RUN_KEYS, SIZE_KEYS, Pool
from lodger.spec.validate import validate

_PLACE = ("cloud", "region", "zone", "name", "pools")


@dataclass(frozen=True)
class Deployed:
    """A pool as the state has it."""

    machine: str
    count: int


@dataclass(frozen=True)
class Share:
    """How much of its pool a task asks for. None is all of it."""

    nodes: int | None = None
    gpus: int | None = None


def with_task_file(
    loaded: Loaded, file: str, sets: Sequence[Layer], deployed: Mapping[str, Deployed], pools: Sequence[str], root: Path
) -> tuple[Loaded, Share]:
    """`pools` are those that the user named."""
    plan = loaded.plan
    here = Layer("the stack", {"cloud": plan.cloud, "region": plan.region})
    source = InputFile.given(file)
    (layer,) = read_layers([source], [here, *sets], default_sizes=False)
    findings = Findings([layer])
    asked = validate(merge_layers([layer]), findings)
    if findings.problems:
        raise findings.as_error()
    if len(asked.pools) > 1:
        raise InputError.at(file, "describes a cluster of several pools, and not a task. Pass it with --from.")
    notes, share, chosen = list(layer.notes), Share(), list(pools or asked.task.pools)
    taken: dict[str, Any] = {key: layer.data[key] for key in RUN_KEYS if key in layer.data}
    for name, demand in asked.pools.items():
        taken = merge(taken, {"task": demand.task.model_dump(exclude_unset=True)})
        candidates = pools or [*(pool for pool in plan.spec.task.pools if pool in deployed), *deployed]
        pool, share = _fit(plan, demand, {each: deployed[each] for each in candidates}, file)
        chosen = [pool]
        own = plan.spec.pools.get(pool, Pool())
        fixed = demand.model_fields_set - {"count", *SIZE_KEYS, "disk_gb", "task"}
        ignored = [("pools", name, key) for key in sorted(fixed) if getattr(demand, key) != getattr(own, key)]
        notes += [f"{findings.where(path)}: has no effect on nodes that are running." for path in ignored]
    for key in layer.data.keys() - {*RUN_KEYS, *_PLACE}:
        if getattr(asked, key) != getattr(plan.spec, key):
            notes.append(f"{findings.where((key,))}: has no effect here. Put it in the stack file, and run pulumi up.")
    task_layer = replace(layer, data=merge(taken, {"task": {"pools": chosen}}), notes=notes)
    kept = [_without_task(each) for each in loaded.layers if each not in sets]
    return loaded.with_layers([*kept, task_layer, *sets], root), share


def _without_task(layer: Layer) -> Layer:
    data = {key: value for key, value in layer.data.items() if key != "task"}
    if data.get("pools"):
        data["pools"] = {
            name: pool and {key: value for key, value in pool.items() if key != "task"}
            for name, pool in data["pools"].items()
        }
    return replace(layer, data=data, notes=(), task_warnings=())


def _fit(plan: Plan, demand: Pool, candidates: Mapping[str, Deployed], file: str) -> tuple[str, Share]:
    """The first pool that has as much as the task asks for."""
    try:
        requests = [GpuRequest.parse(text) for text in demand.gpus]
        alone = Pool(machine=demand.machine, tpu=demand.tpu)
        named = machine_for(clouds.machines(plan.cloud), alone) if demand.machine or demand.tpu else None
    except (ValueError, NoMachineError) as error:
        raise InputError.at(file, str(error)) from None
    requests = requests or ([GpuRequest(named.gpu.name, named.gpu.count)] if named and named.gpu else [])
    tpu = named.tpu if named else None
    nodes, reasons = demand.count * (tpu.hosts if tpu else 1), []
    for name, pool in candidates.items():
        planned = next((each for each in plan.pools if each.name == name and each.machine.name == pool.machine), None)
        machine = planned.machine if planned else machine_for(clouds.machines(plan.cloud), Pool(machine=pool.machine))
        request = next((each for each in requests if _has_gpus(machine, each)), None)
        memory = demand.memory_gb
        lacks = {
            f"{nodes} nodes": pool.count < nodes,
            # A slice works only as a whole, so a larger one will not do.
            f"a {tpu}": tpu is not None and (machine.tpu is None or machine.tpu.name != tpu.name),
            " or ".join(map(str, requests)): bool(requests) and request is None,
            f"{demand.cpus} vCPUs": _is_less(machine.cpus, demand.cpus),
            f"{memory} GB of memory": _is_less(machine.memory_gb, memory, machine.cpus),
            f"as much as a {demand.machine}": named is not None
            and tpu is None
            and (_is_less(machine.cpus, named.cpus) or _is_less(machine.memory_gb, named.memory_gb)),
            f"a disk of {demand.disk_gb} GB": "disk_gb" in demand.model_fields_set
            and _is_less(planned.settings.disk_gb if planned else None, demand.disk_gb),
        }
        if not any(lacks.values()):
            is_slice = machine.tpu is not None and machine.tpu.hosts > 1
            return name, Share(pool.count if is_slice else nodes, math.ceil(request.count) if request else None)
        missing = ", ".join(what for what, is_lacking in lacks.items() if is_lacking)
        reasons.append(f"Pool {name}, {pool.count} x {machine.name} ({describe(machine)}), does not offer {missing}.")
    raise InputError.at(
        file, f"asks for more than the nodes have. {' '.join(reasons)} Ask for less, or grow the stack."
    )


def _has_gpus(machine: Machine, request: GpuRequest) -> bool:
    if machine.gpu is None:
        return machine.accelerator
    return request.accepts_model(machine.gpu.name) and request.count <= machine.gpu.count + 0.01


def _is_less(actual: float | None, asked: float | str | None, cpus: float | None = None) -> bool:
    """An exact amount counts as a least one. What is not known is taken on trust."""
    at_least = asked if asked is None or isinstance(asked, str) else f"{asked}+"
    return not has_amount(at_least, actual, cpus)
