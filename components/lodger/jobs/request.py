"""Works out, before any node is touched, what `lodger run` is to do and where."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lodger.config.input_files import InputFile, read_layers
from lodger.config.project import Project, own_files
from lodger.config.target import Loaded, Target
from lodger.errors import Finding, InputError, LodgerError, Severity, Topic, near_miss, select
from lodger.jobs.pool_task import Local, PoolTask, pool_tasks
from lodger.model import clouds
from lodger.model.catalog import GpuRequest, Machine, describe, has_amount
from lodger.model.machine_choice import NoMachineError, machine_for
from lodger.model.plan import Plan
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.planner.task import names_in
from lodger.settings.findings import Findings
from lodger.settings.layers import Layer, merge, merge_layers
from lodger.settings.models import RUN_KEYS, SIZE_KEYS, Pool
from lodger.settings.task import Task
from lodger.settings.validate import validate
from lodger.system import programs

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
    if findings.errors:
        raise findings.as_error()
    if len(asked.pools) > 1:
        raise InputError.at(file, "describes a cluster of several pools, and not a task. Pass it with --from.")
    notes, share, chosen = list(layer.findings), Share(), list(pools or asked.task.pools)
    taken: dict[str, Any] = {key: layer.data[key] for key in RUN_KEYS if key in layer.data}
    for name, demand in asked.pools.items():
        taken = merge(taken, {"task": demand.task.model_dump(exclude_unset=True)})
        candidates = pools or [*(pool for pool in plan.spec.task.pools if pool in deployed), *deployed]
        pool, share = _fit(plan, demand, {each: deployed[each] for each in candidates}, file)
        chosen = [pool]
        own = plan.spec.pools.get(pool, Pool())
        fixed = demand.model_fields_set - {"count", *SIZE_KEYS, "disk_gb", "task"}
        ignored = [("pools", name, key) for key in sorted(fixed) if getattr(demand, key) != getattr(own, key)]
        notes += [
            Finding(findings.where(path), "has no effect on nodes that are running.", Severity.NOTE) for path in ignored
        ]
    for key in layer.data.keys() - {*RUN_KEYS, *_PLACE}:
        if getattr(asked, key) != getattr(plan.spec, key):
            reason = "has no effect here. Put it in the stack file, and run pulumi up."
            notes.append(Finding(findings.where((key,)), reason, Severity.NOTE))
    task_layer = replace(layer, data=merge(taken, {"task": {"pools": chosen}}), findings=notes)
    kept = [_without_task(each) for each in loaded.layers if each not in sets]
    return loaded.with_layers([*kept, task_layer, *sets], root), share


def _without_task(layer: Layer) -> Layer:
    data = {key: value for key, value in layer.data.items() if key != "task"}
    if data.get("pools"):
        data["pools"] = {
            name: pool and {key: value for key, value in pool.items() if key != "task"}
            for name, pool in data["pools"].items()
        }
    return replace(layer, data=data, findings=select(layer.findings, Severity.WARNING, Topic.SETTINGS))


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


#: The settings that act on a run, with `*` for a pool's name.
_FOR_RUN = (
    *((key,) for key in RUN_KEYS),
    ("ssh", "private_key"),
    ("pools", "*", "task"),
    ("pools", "*", "gpu_driver"),
)


@dataclass(frozen=True)
class RunRequest:
    plan: Plan
    #: By the name of each pool that takes part.
    tasks: Mapping[str, PoolTask]
    share: Share
    notes: Sequence[str]
    warnings: Sequence[str]

    def nodes_in(self, record: ClusterRecord) -> list[NodeRecord]:
        """In the order of rank."""
        return [node for node in record.nodes if node.pool in self.tasks][: self.share.nodes]


def plan_run(
    target: Target, loaded: Loaded, record: ClusterRecord, project: Project, task_file: str | None, pools: Sequence[str]
) -> RunRequest:
    return _plan_run(target, loaded, _deployed_pools(record), project, task_file, pools)


def has_task(plan: Plan) -> bool:
    tasks = (plan.spec.task, *(pool.settings.task for pool in plan.pools))
    return plan.node_count > 0 and not all(map(_is_empty, tasks))


def check_ahead(loaded: Loaded, project: Project) -> None:
    """Raises what `plan_run` would once the cluster is up, such as for a secret that is not exported."""
    planned = {pool.name: Deployed(pool.machine.name, pool.count) for pool in loaded.plan.pools if pool.count}
    _plan_run(Target(), loaded, planned, project, None, ())
    programs.require("ssh")


def _is_empty(task: Task) -> bool:
    return task.model_copy(update={"pools": ()}) == Task()


def _plan_run(
    target: Target,
    loaded: Loaded,
    deployed: Mapping[str, Deployed],
    project: Project,
    task_file: str | None,
    pools: Sequence[str],
) -> RunRequest:
    for name in pools:
        if name not in deployed:
            hint = f"{near_miss(name, deployed)} Pools with nodes: {', '.join(deployed)}."
            raise InputError.at("--pool", f"no nodes are in a pool called '{name}'.{hint}")
    sets, share = target.set_layers(), Share()
    if task_file:
        loaded, share = with_task_file(loaded, task_file, sets, deployed, pools, project.root)
    elif pools:
        chosen_here = Layer("--pool", {"task": {"pools": list(pools)}})
        loaded = loaded.with_layers([*loaded.layers, chosen_here], project.root)
    loaded = _with_exported_names(loaded, project.root)
    spec, findings = loaded.plan.spec, Findings(loaded.layers, select(loaded.plan.findings, topic=Topic.TASK))
    chosen = [name for name in deployed if name in (spec.task.pools or deployed)]
    if not chosen:
        findings.error(("task", "pools"), "names no pool that has nodes. Run pulumi up, or pass --pool NAME.")
    _note_what_is_not_deployed(loaded.plan, deployed, sets, findings)
    # As in SkyPilot, the paths in a task file start where the command is run.
    local = Local(Path.cwd() if task_file else project.root, os.environ, own_files(project))
    tasks = pool_tasks(spec, chosen, local, findings)
    if all(_is_empty(each.task) for each in tasks.values()):
        raise InputError.at(
            "task", "is empty. Add one to the stack file, or pass --task FILE or --set task.run=COMMAND"
        )
    if any(each.copies for each in tasks.values()):
        programs.require("rsync")
    notes, warnings = select(findings.all, Severity.NOTE), select(findings.all, topic=Topic.TASK)
    return RunRequest(loaded.plan, tasks, share, list(map(str, notes)), list(map(str, warnings)))


def _with_exported_names(loaded: Loaded, root: Path) -> Loaded:
    """A mount may be named by a variable that has its value only now."""
    task = loaded.plan.spec.task
    used = {name for key, mount in task.mounts.items() for name in names_in(f"{key} {mount.source}")}
    envs = {name: os.environ[name] for name in used.intersection(task.required_envs, os.environ)}
    return (
        loaded.with_layers([*loaded.layers, Layer("the environment", {"task": {"envs": envs}})], root)
        if envs
        else loaded
    )


def _deployed_pools(record: ClusterRecord) -> dict[str, Deployed]:
    counts = Counter(node.pool for node in record.nodes)
    pools = {node.pool: Deployed(node.machine, counts[node.pool]) for node in record.nodes}
    pools |= {pool.pool: Deployed(pool.machine, pool.count) for pool in record.queued_pools}
    if not pools:
        raise LodgerError("The cluster has no nodes. Raise a pool's count and run pulumi up.")
    return pools


def _note_what_is_not_deployed(
    plan: Plan, deployed: Mapping[str, Deployed], sets: Sequence[Layer], findings: Findings
) -> None:
    idle = [path for layer in sets for path in _leaves(layer.data) if not _acts_on_run(path)]
    for path in idle:
        findings.note(path, "has no effect on lodger run. Put it in the stack file, and run pulumi up.")
    for pool in plan.pools:
        path = ("pools", pool.name, "count")
        if pool.count and pool.name not in deployed:
            findings.note(("pools", pool.name), "is not deployed, so nothing runs on it.")
        elif pool.name in deployed and pool.count != deployed[pool.name].count and path not in idle:
            findings.note(path, f"is {pool.count}, and {deployed[pool.name].count} are deployed. Run pulumi up first.")


def _leaves(data: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in data.items():
        yield from ((key, *rest) for rest in (_leaves(value) if isinstance(value, Mapping) and value else [()]))


def _acts_on_run(path: tuple[str, ...]) -> bool:
    general = (path[0], "*", *path[2:]) if path[0] == "pools" else path
    return any(general[: len(start)] == start for start in _FOR_RUN)
