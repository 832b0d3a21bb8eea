"""Collects problems, warnings and notes, so that the user gets them all at once."""

import shlex
from collections.abc import Sequence

from lodger.errors import Finding, InputError, Severity, Topic
from lodger.settings.layers import KeyPath, Layer, dotted, layer_of, leaves


def config_set_line(key: str, value: str) -> str:
    return shlex.join(["pulumi", "config", "set", "--path", f"lodger:cluster.{key}", value])


class Findings:
    def __init__(self, layers: Sequence[Layer], earlier: Sequence[Finding] = ()) -> None:
        self.layers = layers
        self.all = [*earlier, *(finding for layer in layers for finding in layer.findings)]
        self._unreadable: set[KeyPath] = set()

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.all if each.blocks]

    def where(self, path: KeyPath) -> str:
        layer = layer_of(self.layers, path)
        return f"{dotted(path)} ({layer.place(path)})" if layer else dotted(path)

    def error(self, path: KeyPath, message: str, topic: Topic = Topic.SETTINGS) -> None:
        if not self.is_unreadable(path):
            self.all.append(Finding(self.where(path), message, Severity.ERROR, topic, path))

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

    def warn(self, path: KeyPath, message: str, topic: Topic = Topic.SETTINGS) -> None:
        self.all.append(Finding(dotted(path), message, Severity.WARNING, topic, path))

    def warn_of_task(self, path: KeyPath, message: str) -> None:
        """Also names the file and line that the setting came from."""
        self.all.append(Finding(self.where(path), message, Severity.WARNING, Topic.TASK, path))

    def note(self, path: KeyPath, message: str) -> None:
        self.all.append(Finding(dotted(path), message, Severity.NOTE, path=path))

    def note_without_spot(self, path: KeyPath) -> None:
        """A placement on on-demand nodes gets no note, since the first choice still needs its spot settings."""
        if not any(layer.is_placement and (*path[:-1], "spot") in leaves(layer.data) for layer in self.layers):
            self.note(path, "has no effect without spot: true.")

    def as_error(self) -> InputError:
        return InputError(self.errors)
