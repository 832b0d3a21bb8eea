"""The task of each pool: merged, checked against this machine, and with its variables filled in."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lodger.errors import InputError, Severity, select
from lodger.jobs.buckets import BucketAccess, keys_for
from lodger.jobs.copies import WORKDIR, Copy, node_path
from lodger.planner.task import MergedTask, can_download, credentials_in, git_url, wanted_tools
from lodger.planner.task_buckets import CloudImage, MountError, PlannedMount, cloud_image, plan_mount
from lodger.planner.task_checks import note_idle_settings
from lodger.settings.findings import Findings
from lodger.settings.models import ClusterSpec
from lodger.settings.task import Docker, Mirrors, Task

_HOST_NETWORK = "--network=host"
#: Each default, with the options by which a user takes it over. Docker refuses some of them twice.
_DEFAULTS = {
    _HOST_NETWORK: {"--network", "--net"},
    # The 64 MB of shared memory that a container gets otherwise is too little for Ray, NCCL or a data loader.
    "--ipc=host": {"--ipc", "--shm-size"},
}


def split_options(docker: Docker) -> list[str]:
    """Raises a `ValueError` for a quote that is left open."""
    return [word for line in docker.run_options for word in shlex.split(line)]


def given_options(docker: Docker) -> set[str]:
    return {word.partition("=")[0] for word in split_options(docker)}


def default_options(docker: Docker) -> list[str]:
    return [option for option, rivals in _DEFAULTS.items() if not rivals & given_options(docker)]


def sees_the_nodes_cards(docker: Docker) -> bool:
    if docker.image is None or _HOST_NETWORK in default_options(docker):
        return True
    return any(word == "host" or word in ("--net=host", _HOST_NETWORK) for word in split_options(docker))


_AUTOSCALING_FLAG = re.compile(r"""--autoscaling-config(?:=|(?:[ \t]|\\\n)+)(?:"[^"]*"|'[^']*'|[^\s;&|()<>"'])+""")


@dataclass(frozen=True)
class Local:
    """What a task takes from this machine."""

    #: Where relative paths start.
    folder: Path
    environment: Mapping[str, str] = field(repr=False)
    #: What belongs to Lodger and Pulumi, and is never copied.
    own_files: Collection[Path] = ()


@dataclass(frozen=True)
class PoolTask:
    task: Task
    copies: tuple[Copy, ...]
    git_url: str | None
    tools: tuple[str, ...]
    mirrors: Mirrors
    mounts: tuple[PlannedMount, ...]
    #: Set if the nodes' identity may open the image's registry.
    cloud_image: CloudImage | None
    #: With the secrets.
    variables: Mapping[str, str] = field(repr=False)
    registry_password: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    #: The mounts with their keys, once `signed_in` has added them.
    buckets: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)

    def signed_in(self, access: BucketAccess) -> "PoolTask":
        buckets = tuple(access.settings(mount, for_container=bool(self.task.docker.image)) for mount in self.mounts)
        return replace(self, buckets=buckets, secrets=(*self.secrets, *access.secrets))


def pool_tasks(spec: ClusterSpec, pools: Iterable[str], local: Local, findings: Findings) -> dict[str, PoolTask]:
    """Raises an `InputError` with every mistake, before any node is touched."""
    tasks = {pool: _Reader(spec, pool, local, findings).read() for pool in pools}
    if errors := select(findings.all, Severity.ERROR):
        raise InputError(errors)
    return tasks


class _Reader:
    def __init__(self, spec: ClusterSpec, pool: str, local: Local, findings: Findings) -> None:
        self._spec, self._local, self._findings = spec, local, findings
        self._merged = MergedTask.of(spec, pool)
        self._task, self._path = self._merged.task, self._merged.path
        if pool not in spec.pools:
            findings.note(("pools", pool), "is deployed but not in the config, so it gets the cluster's task.")

    def read(self) -> PoolTask:
        task = self._task
        self._check_docker()
        self._check_text()
        note_idle_settings(self._merged, self._findings)
        variables, password = self._variables(), self._registry_password()
        url, mounts = self._git_url(), self._mounts(variables)
        image = cloud_image(self._spec, task.docker)
        # Where nothing can be downloaded, a task gets along with its image, unless it lists its tools.
        has_tools = can_download(self._spec) or task.tools != ("auto",)
        return PoolTask(
            self._without_autoscaling(),
            self._copies(mounts, with_workdir=url is None),
            url or None,
            tuple(wanted_tools(task)) if has_tools else (),
            self._spec.mirrors,
            mounts,
            image if image and image.knows_identity and self._spec.identity else None,
            variables,
            password,
            (*(variables.get(name, "") for name in task.secrets), *credentials_in(variables), password or ""),
        )

    def _git_url(self) -> str | None:
        """Empty for one that is refused."""
        try:
            return git_url(self._task)
        except ValueError as error:
            self._findings.error(self._path("workdir"), str(error))
            return ""

    def _copies(self, mounts: tuple[PlannedMount, ...], *, with_workdir: bool) -> tuple[Copy, ...]:
        task, local = self._task, self._local
        wanted = [(self._path("workdir"), task.workdir, WORKDIR)] if task.workdir and with_workdir else []
        # A container's mounts have this order, and another order would replace the container.
        wanted += [(self._path("file_mounts", to), written, to) for to, written in sorted(task.file_mounts.items())]
        mounted = [node_path(mount.target) for mount in mounts if mount.settings.mode == "mount"]
        copies = []
        for path, written, target in wanted:
            source = local.folder / expand_home(written)
            if "://" in written:
                self._findings.error(path, f"'{written}' is not a local path. A bucket goes under task.mounts.")
            elif not source.exists():
                self._findings.error(path, f"{source} does not exist. A relative path starts at {local.folder}.")
            elif path[-1] == "workdir" and not source.is_dir():
                self._findings.error(path, f"{source} is not a folder. Copy one file with file_mounts.")
            elif mount := _holder(node_path(target), mounted):
                self._findings.error(path, f"lies in the bucket that is mounted at {mount}. Choose another path.")
            else:
                try:
                    copies.append(Copy.of(source, target, task, local.own_files, mounted))
                except InputError as error:
                    self._findings.all += error.problems
        return tuple(copies)

    def _mounts(self, variables: Mapping[str, str]) -> tuple[PlannedMount, ...]:
        known = {**variables, **dict.fromkeys(self._task.secrets)}
        mounts = []
        for key, settings in self._task.mounts.items():
            try:
                mount = plan_mount(self._spec, key, settings, known)
                keys_for(mount, self._local.environment)
                if mount.will_fail:
                    raise MountError(mount.doubt)
                mounts.append(mount)
            except MountError as error:
                self._findings.error(self._path("mounts", key), str(error))
        for mount in mounts:
            others = [node_path(each.target) for each in mounts if each is not mount and each.settings.mode == "mount"]
            if holder := _holder(node_path(mount.target), others):
                message = f"lies in the bucket that is mounted at {holder}. Choose another path."
                self._findings.error(self._path("mounts", mount.key), message)
        return tuple(mounts)

    def _variables(self) -> dict[str, str]:
        variables = dict(self._task.envs)
        for key, names in (("required_envs", self._task.required_envs), ("secrets", self._task.secrets)):
            for name in names:
                if name in self._local.environment:
                    variables[name] = self._local.environment[name]
                elif key == "secrets" or name not in variables:
                    self._findings.error(self._path(key), f"{name} is not set here. Run: export {name}=...")
        for name in (name for name, value in variables.items() if not value):
            if name in self._task.secrets:
                self._findings.warn_of_task(self._path("secrets"), f"{name} is exported, but is empty.")
            elif self._local.environment.get(name):
                fix = "To pass the value that you have exported, list it under secrets."
                self._findings.warn_of_task(self._path("envs", name), f"is empty in the task. {fix}")
        return variables

    def _registry_password(self) -> str | None:
        docker = self._task.docker
        if not docker.image or not docker.username or not (name := docker.password_secret):
            return None
        if name not in self._local.environment and name not in self._task.secrets:
            self._findings.error(self._path("docker", "password_secret"), f"is not set here. Run: export {name}=...")
        return self._local.environment.get(name)

    def _without_autoscaling(self) -> Task:
        ray = self._task.ray
        commands = tuple(_AUTOSCALING_FLAG.sub("", command) for command in ray.head_start)
        is_noted = any("--autoscaling-config" in each.message for each in self._findings.all)
        if commands != ray.head_start and not is_noted:
            self._findings.note(
                self._path("ray", "head_start"),
                "--autoscaling-config is left out: it needs cloud rights on the head. The cluster has a fixed size.",
            )
        return self._task.model_copy(update={"ray": ray.model_copy(update={"head_start": commands})})

    def _check_docker(self) -> None:
        settings = self._task.docker
        try:
            split_options(settings)
        except ValueError:
            self._findings.error(self._path("docker", "run_options"), "has an open quote or ends in a backslash.")
        if settings.image is None:
            if settings.run_options:
                self._findings.note(self._path("docker", "run_options"), "has no effect without an image.")
            return
        if not re.fullmatch(r"[A-Za-z0-9][\w.:/@-]*", settings.image):
            self._findings.error(self._path("docker", "image"), "is not an image. Write it like ubuntu:24.04.")
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]+", settings.container_name, re.ASCII):
            self._findings.error(
                self._path("docker", "container_name"),
                "must be two or more letters, digits, dots, hyphens or underscores, a letter or digit first.",
            )

    def _check_text(self) -> None:
        for keys in _holding_nul(self._task.model_dump(), ()):
            self._findings.error(self._path(*keys), "holds a NUL character, which no shell can take. Remove it.")


def expand_home(written: str) -> Path:
    """Unlike `Path.expanduser`, leaves a name like `~draft` alone."""
    return Path.home() / written[2:] if written == "~" or written.startswith("~/") else Path(written)


def _holding_nul(value: object, keys: tuple[str, ...]) -> list[tuple[str, ...]]:
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in _holding_nul(item, (*keys, key))]
    texts = value if isinstance(value, tuple) else (value,)
    return [keys] if any(isinstance(text, str) and "\0" in text for text in texts) else []


def _holder(path: str, mounts: Iterable[str]) -> str | None:
    return next((mount for mount in mounts if f"{path}/".startswith(f"{mount.rstrip('/')}/")), None)
