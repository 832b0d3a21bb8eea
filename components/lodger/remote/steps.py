"""What each node does in a run, and in which order. Nothing here touches a node."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lodger.remote import docker
from lodger.remote.copies import WORKDIR, Copy, preparation, shell_path
from lodger.remote.health import Health, expected_gpus
from lodger.remote.pool_task import PoolTask
from lodger.remote.record import NodeRecord

#: Each starts when all nodes have finished the one before.
STAGES = ("copy", "prepare", "ray head", "ray workers", "setup", "run")


@dataclass(frozen=True)
class Script:
    #: The setting that it comes from.
    title: str
    text: str = field(repr=False)
    #: The command that enters the container, if it runs in one.
    inside: Sequence[str] = ()


@dataclass(frozen=True)
class ShareRayToken:
    is_head: bool
    inside: Sequence[str] = ()


Step = Script | Copy | ShareRayToken


@dataclass(frozen=True)
class NodeWork:
    node: NodeRecord
    pool: PoolTask
    #: By stage.
    steps: Mapping[str, Sequence[Step]]


def plan_work(
    healths: Sequence[Health], tasks: Mapping[str, PoolTask], run_id: str, *, skip_setup: bool = False
) -> list[NodeWork]:
    """`healths` is in the order of rank, head first."""
    addresses = [str(health.node.private_ip) for health in healths]
    work = []
    for rank, health in enumerate(healths):
        node, pool = health.node, tasks[health.node.pool]
        expected = expected_gpus(node)
        gpus = health.gpus if expected is None else expected
        variables = {**pool.variables, **_cluster_variables(rank, addresses, gpus, run_id)}
        steps = _steps(pool, variables, is_head=rank == 0, has_gpus=expected != 0, skip_setup=skip_setup)
        work.append(NodeWork(node, pool, steps))
    return work


def _cluster_variables(rank: int, addresses: Sequence[str], gpus: int, run_id: str) -> dict[str, str]:
    place = {"NODE_RANK": str(rank), "NODE_IPS": "\n".join(addresses), "NUM_GPUS_PER_NODE": str(gpus)}
    return {
        **{f"{prefix}_{name}": value for prefix in ("SKYPILOT", "SKYPILOT_SETUP") for name, value in place.items()},
        "SKYPILOT_NUM_NODES": str(len(addresses)),
        "SKYPILOT_TASK_ID": run_id,
        "RAY_HEAD_IP": addresses[0],
    }


def _steps(
    pool: PoolTask, variables: Mapping[str, str], *, is_head: bool, has_gpus: bool, skip_setup: bool
) -> dict[str, Sequence[Step]]:
    task, ray = pool.task, pool.task.ray
    container = docker.enter_command(task.docker)
    role = "head" if is_head else "worker"
    if ray.resources:
        # Ray refuses a count of CPUs or GPUs that is not written as a whole number.
        amounts = {name: int(amount) if amount.is_integer() else amount for name, amount in ray.resources.items()}
        variables = {**variables, "RAY_OVERRIDE_RESOURCES": json.dumps(amounts)}

    def ray_commands(key: str, inside: Sequence[str] = container) -> list[Step]:
        commands = () if skip_setup else getattr(ray, key)
        return [
            Script(f"ray.{key}[{index}]", _script(command, variables, "~"), inside)
            for index, command in enumerate(commands)
        ]

    def own_script(key: str, text: str | None) -> list[Step]:
        return [Script(key, _script(text, variables, WORKDIR), container)] if text else []

    start_container = (
        [Script("docker", docker.start_script(task.docker, pool.copies, has_gpus=has_gpus))] if container else []
    )
    start_ray = ray_commands(f"{role}_start")
    if start_ray:
        start_ray.insert(0, ShareRayToken(is_head, container))
    return {
        "copy": [Script("file_mounts", preparation(pool.copies)), *pool.copies] if pool.copies else [],
        "prepare": [
            *ray_commands("initialization", inside=()),
            *start_container,
            *ray_commands("setup"),
            *ray_commands(f"{role}_setup"),
        ],
        f"ray {'head' if is_head else 'workers'}": start_ray,
        "setup": own_script("setup", None if skip_setup else task.setup),
        "run": own_script("run", task.run),
    }


def _script(text: str, variables: Mapping[str, str], folder: str) -> str:
    # Python holds back output that goes to a pipe, and the logs are to be live.
    exports = [f"export {name}={shlex.quote(value)}" for name, value in {"PYTHONUNBUFFERED": "1", **variables}.items()]
    enter = f"mkdir -p {shell_path(folder)} && cd {shell_path(folder)} || exit"
    return "\n".join(["unset lodger_script", enter, *exports, f"eval {shlex.quote(text)}"])
