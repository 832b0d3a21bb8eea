"""Which pools a task runs on, and the task of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lodger.spec.layers import KeyPath, merge, value_at
from lodger.spec.models import ClusterSpec
from lodger.spec.task import Task
from lodger.task.variables import Variables


@dataclass(frozen=True)
class MergedTask:
    pool: str
    task: Task
    #: What the pool's own task sets.
    own: Mapping[str, Any]

    @classmethod
    def of(cls, spec: ClusterSpec, pool: str) -> "MergedTask":
        own = spec.pools[pool].task.model_dump(exclude_unset=True) if pool in spec.pools else {}
        task = Task.model_validate(merge(spec.task.model_dump(exclude_unset=True), own)) if own else spec.task
        return cls(pool, task, own)

    @property
    def known_variables(self) -> Variables:
        """Without a value for those that only `lodger run` learns."""
        return {**dict.fromkeys(self.task.required_envs), **self.task.envs, **dict.fromkeys(self.task.secrets)}

    def path(self, *keys: str) -> KeyPath:
        """Where the setting that holds for this pool was written."""
        return ("pools", self.pool, "task", *keys) if value_at(self.own, keys) is not None else ("task", *keys)


def merged_tasks(spec: ClusterSpec) -> list[MergedTask]:
    """For each pool on which the task runs."""
    return [MergedTask.of(spec, pool) for pool in spec.pools if pool in (spec.task.pools or spec.pools)]
