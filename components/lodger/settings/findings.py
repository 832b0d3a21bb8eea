"""Collects problems, warnings and notes, so that the user gets them all at once."""

import shlex
from collections.abc import Mapping, Sequence

from lodger.errors import InputError, Problem
from lodger.settings import first_choice
from lodger.settings.layers import KeyPath, Layer, dotted, layer_of, value_at


def config_set_line(key: str, value: str) -> str:
    return shlex.join(["pulumi", "config", "set", "--path", f"lodger:cluster.{key}", value])


class Findings:
    def __init__(self, layers: Sequence[Layer], earlier: Sequence[Problem] = ()) -> None:
        self.layers = layers
        self.problems = list(earlier)
        self.warnings: list[str] = []
        self.notes = [note for layer in layers for note in layer.notes]
        self.task_warnings = [warning for layer in layers for warning in layer.task_warnings]
        self.existing_warnings: list[str] = []
        self.task_problems: list[Problem] = []
        self.fallback_problems: list[Problem] = []
        self._unreadable: set[KeyPath] = set()

    def where(self, path: KeyPath) -> str:
        layer = layer_of(self.layers, path)
        return f"{dotted(path)} ({layer.place(path)})" if layer else dotted(path)

    def error(self, path: KeyPath, message: str) -> None:
        if not self.is_unreadable(path):
            self.problems.append(Problem(self.where(path), message))

    def missing(self, path: KeyPath, what: str, example: str, key: str | None = None) -> None:
        if not self.is_unreadable(path) and not any(bad[: len(path)] == path for bad in self._unreadable):
            self.error(path, f"{what}. Add it to the stack file, or pass --set {key or dotted(path)}={example}")

    def unreadable(self, path: KeyPath, message: str) -> None:
        """Reports a value that cannot be used, and mutes the errors that would only follow from it."""
        self.error(path, message)
        self.mute(path)

    def mute(self, path: KeyPath) -> None:
        self._unreadable.add(path)

    def is_unreadable(self, path: KeyPath) -> bool:
        return any(path[:length] in self._unreadable for length in range(len(path) + 1))

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def warn_of_existing(self, path: KeyPath, message: str) -> None:
        """For what is unsafe on nodes that exist, and cannot be changed in place."""
        self.existing_warnings.append(f"{dotted(path)}: {message}")

    def warn_of_task(self, path: KeyPath, message: str) -> None:
        """For what would keep the task from doing its work."""
        self.task_warnings.append(f"{self.where(path)}: {message}")

    def refuse_task(self, problem: Problem) -> None:
        """For a task that can never run. `pulumi up` only warns of it, since the cluster itself is sound."""
        self.task_problems.append(problem)
        self.task_warnings.append(str(problem))

    def refuse_fallback(self, problem: Problem) -> None:
        """For a mistake in `fallbacks` or `first_choice`. `pulumi up` only warns of it, since it uses neither."""
        self.fallback_problems.append(problem)
        self.warn(str(problem))

    def note(self, path: KeyPath, message: str) -> None:
        self.notes.append(f"{dotted(path)}: {message}")

    def note_without_spot(self, path: KeyPath) -> None:
        """For a pool's spot setting. On an on-demand fallback it is still there for the first choice."""
        ways_back = (value_at(layer.data, (first_choice.KEY, *path[:-1])) for layer in self.layers)
        if not any(isinstance(pool, Mapping) and "spot" in pool for pool in ways_back):
            self.note(path, "has no effect without spot: true.")

    def as_error(self) -> InputError:
        return InputError(self.problems)
