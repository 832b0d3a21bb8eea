"""The task of each pool: merged, checked against this machine, and with its variables filled in."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lodger.remote import docker
from lodger.remote.copies import WORKDIR, Copy
from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath, merge, value_at
from lodger.spec.models import ClusterSpec
from lodger.spec.task import Task

_AUTOSCALING_FLAG = re.compile(r"""--autoscaling-config(?:=|(?:[ \t]|\\\n)+)(?:"[^"]*"|'[^']*'|[^\s;&|()<>"'])+""")


@dataclass(frozen=True)
class PoolTask:
    task: Task
    copies: tuple[Copy, ...]
    #: With the secrets.
    variables: Mapping[str, str] = field(repr=False)

    @property
    def secrets(self) -> list[str]:
        return [self.variables[name] for name in self.task.secrets]


def pool_tasks(
    spec: ClusterSpec, pools: Iterable[str], root: Path, environment: Mapping[str, str], findings: Findings
) -> dict[str, PoolTask]:
    """Raises an `InputError` with every mistake, before any node is touched."""
    tasks = {pool: _Reader(spec, pool, findings).read(root, environment) for pool in pools}
    if findings.problems:
        raise findings.as_error()
    return tasks


class _Reader:
    def __init__(self, spec: ClusterSpec, pool: str, findings: Findings) -> None:
        self._pool, self._findings = pool, findings
        self._own = spec.pools[pool].task.model_dump(exclude_unset=True) if pool in spec.pools else {}
        self._task = Task.model_validate(merge(spec.task.model_dump(exclude_unset=True), self._own))
        if pool not in spec.pools:
            findings.note(("pools", pool), "is deployed but not in the config, so it gets the cluster's task.")

    def read(self, root: Path, environment: Mapping[str, str]) -> PoolTask:
        self._check_docker()
        self._check_text()
        return PoolTask(self._without_autoscaling(), self._copies(root), self._variables(environment))

    def _path(self, *keys: str) -> KeyPath:
        """Where the setting that holds for this pool was written."""
        return ("pools", self._pool, "task", *keys) if value_at(self._own, keys) is not None else ("task", *keys)

    def _copies(self, root: Path) -> tuple[Copy, ...]:
        wanted = [(self._path("workdir"), self._task.workdir, WORKDIR)] if self._task.workdir else []
        # A copy into another's folder comes after it.
        wanted += [(self._path("file_mounts", to), local, to) for to, local in sorted(self._task.file_mounts.items())]
        copies = []
        for path, written, target in wanted:
            source = root / expand_home(written)
            if "://" in written:
                self._findings.error(path, f"'{written}' is not a local path. Download it in setup.")
            elif not source.exists():
                self._findings.error(path, f"{source} does not exist. A relative path starts at the project's root.")
            elif path[-1] == "workdir" and not source.is_dir():
                self._findings.error(path, f"{source} is not a folder. Copy one file with file_mounts.")
            else:
                copies.append(Copy.of(source, target, self._task))
        return tuple(copies)

    def _variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        variables = dict(self._task.envs)
        for key, names in (("required_envs", self._task.required_envs), ("secrets", self._task.secrets)):
            for name in names:
                if name in environment:
                    variables[name] = environment[name]
                elif key == "secrets" or name not in variables:
                    self._findings.error(self._path(key), f"{name} is not set here. Run: export {name}=...")
        return variables

    def _without_autoscaling(self) -> Task:
        ray = self._task.ray
        commands = tuple(_AUTOSCALING_FLAG.sub("", command) for command in ray.head_start)
        is_noted = any("--autoscaling-config" in note for note in self._findings.notes)
        if commands != ray.head_start and not is_noted:
            self._findings.note(
                self._path("ray", "head_start"),
                "--autoscaling-config is left out: it needs cloud rights on the head. The cluster has a fixed size.",
            )
        return self._task.model_copy(update={"ray": ray.model_copy(update={"head_start": commands})})

    def _check_docker(self) -> None:
        settings = self._task.docker
        try:
            docker.split_options(settings)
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
