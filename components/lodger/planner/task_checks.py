"""Finds, before any node bills, what would keep a task from doing its work."""

import re
from collections.abc import Callable

from lodger.errors import Topic, near_miss
from lodger.model.plan import Plan, PoolPlan
from lodger.planner.task import (
    BASH_OWN,
    SET_BY_LODGER,
    MergedTask,
    can_download,
    git_url,
    is_url,
    merged_tasks,
    uses,
    wanted_tools,
)
from lodger.planner.task_buckets import MountError, cloud_image, plan_mount
from lodger.settings.findings import Findings
from lodger.settings.models import ClusterSpec
from lodger.settings.task import Task
from lodger.settings.values import seconds_in

#: pip compiles these with nvcc, or asks it for its version.
_NEEDS_NVCC = r"nvcc|flash[-_]attn(?:[=<>][^\s\"']*)?"
_BRINGS_NVCC = re.compile(r"cuda-toolkit|cuda-nvcc|cudatoolkit-dev|cuda-compiler|install[^\n]* cuda(?![\w-])|cuda_\d")
_CONTAINER_WITHOUT_NVCC = re.compile(r"(nvidia/cuda|pytorch/pytorch):.*-(runtime|base)\b|^(ubuntu|debian|python)(:|$)")
_SHORTEST_SAS = 600


def check(plan: Plan, lacks_nvcc: Callable[[PoolPlan], bool], findings: Findings) -> None:
    """`lacks_nvcc` says whether a pool's image is known to have no CUDA compiler."""
    spec, pools = plan.spec, {pool.name: pool for pool in plan.pools}
    _check_pools(spec, findings)
    if seconds_in(spec.buckets.sas_duration) < _SHORTEST_SAS:
        findings.error(("buckets", "sas_duration"), "must be 10m or more. A number without a unit is seconds.")
    for merged in merged_tasks(spec):
        _check_workdir(merged, findings)
        _check_mounts(spec, merged, findings)
        _check_tools(spec, merged, findings)
        _check_registry(spec, merged, findings)
        note_idle_settings(merged, findings)
        if merged.pool in pools:
            _check_nvcc(merged, lacks_nvcc(pools[merged.pool]), findings)


def _check_pools(spec: ClusterSpec, findings: Findings) -> None:
    chosen = spec.task.pools
    for name in chosen:
        if name not in spec.pools and not findings.is_unreadable(("pools", name)):
            hint = f"{near_miss(name, spec.pools)} Pools: {', '.join(spec.pools)}."
            findings.error(("task", "pools"), f"no pool is called '{name}'.{hint}", Topic.TASK)
    for name, pool in spec.pools.items():
        if pool.task.pools:
            findings.note(("pools", name, "task", "pools"), "has no effect. Set task.pools for the whole cluster.")
        if chosen and name not in chosen and pool.task != Task():
            findings.warn_of_task(("pools", name, "task"), f"runs only with --pool {name}, since task.pools lacks it.")


def _check_workdir(merged: MergedTask, findings: Findings) -> None:
    try:
        git_url(merged.task)
    except ValueError as error:
        findings.error(merged.path("workdir"), str(error), Topic.TASK)


def _check_mounts(spec: ClusterSpec, merged: MergedTask, findings: Findings) -> None:
    for key, mount in merged.task.mounts.items():
        path = merged.path("mounts", key)
        try:
            planned = plan_mount(spec, key, mount, merged.known_variables)
        except MountError as error:
            findings.warn_of_task(path, str(error))
            continue
        if planned.doubt:
            findings.warn_of_task(path, planned.doubt)
        elif planned.sign_in == "sas":
            findings.note(
                path,
                f"lodger run signs in with a SAS that lasts {spec.buckets.sas_duration} (buckets.sas_duration). "
                "To make it, you need the right to list the account's keys, which a Contributor has.",
            )
    if merged.task.mounts and not can_download(spec):
        findings.warn_of_task(merged.path("mounts"), "need rclone, which egress: none keeps out. Set mirrors.")


def _check_tools(spec: ClusterSpec, merged: MergedTask, findings: Findings) -> None:
    task, path = merged.task, merged.path("tools")
    if "none" in task.tools and len(task.tools) > 1:
        findings.error(path, "holds none beside other tools. Keep one or the other.")
    if (tools := wanted_tools(task)) and not can_download(spec):
        findings.warn_of_task(
            path,
            f"with egress: none, Lodger cannot install {', '.join(tools)}. "
            "Set mirrors, or if the image has what the task needs, set task.tools: none.",
        )


def _check_registry(spec: ClusterSpec, merged: MergedTask, findings: Findings) -> None:
    docker = merged.task.docker
    if docker.password_secret and not docker.username:
        findings.warn_of_task(merged.path("docker", "password_secret"), "needs task.docker.username. Add it.")
    image = cloud_image(spec, docker)
    if image is None or any("docker login" in command for command in merged.task.ray.initialization):
        return
    identity = spec.identity if image.knows_identity else None
    if identity is None or (identity.existing is None and not identity.grants):
        grant = f"add {{role: {image.grant.role}, scope: '{image.grant.scope}'}} to identity.grants, or "
        findings.warn_of_task(
            merged.path("docker", "image"),
            "the nodes have no way to sign in to its registry. Unless the image is public, "
            f"{grant if image.knows_identity else ''}set task.docker.username and password_secret.",
        )


def note_idle_settings(merged: MergedTask, findings: Findings) -> None:
    task = merged.task
    if task.workdir_ref and not is_url(task.workdir or ""):
        findings.note(merged.path("workdir_ref"), "has no effect, because workdir is not a Git URL.")
    if task.docker.image and set(task.tools) - {"auto", "none"}:
        findings.note(merged.path("tools"), "has no effect, because a container has the tools of its image.")
    if task.docker.username and not task.docker.password_secret:
        findings.note(merged.path("docker", "username"), "has no effect without password_secret.")
    for key, names in (("envs", task.envs), ("required_envs", task.required_envs), ("secrets", task.secrets)):
        for name in names:
            if owner := "Lodger" if name in SET_BY_LODGER else "Bash" if name in BASH_OWN else None:
                findings.note(merged.path(key), f"{name} has no effect, because {owner} sets it. Use another name.")


def _check_nvcc(merged: MergedTask, image_lacks_it: bool, findings: Findings) -> None:
    task, container = merged.task, merged.task.docker.image
    lacks_it = _CONTAINER_WITHOUT_NVCC.search(container) if container else image_lacks_it
    if lacks_it and uses(task, _NEEDS_NVCC) and not any(map(_BRINGS_NVCC.search, task.commands)):
        findings.warn_of_task(
            merged.path("setup") if task.setup else ("task",),
            f"needs nvcc, CUDA's compiler, which {container or f'the image of pool {merged.pool}'} lacks. Install it "
            "first (conda install -y cuda-toolkit), or set task.docker.image to a devel image such as nvidia/cuda's.",
        )
