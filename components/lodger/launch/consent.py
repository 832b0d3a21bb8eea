"""Holds a command to the stack that its user was shown."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lodger.config.overrides import is_of_task
from lodger.errors import InputError, LodgerError
from lodger.planner import fallbacks
from lodger.settings.findings import Findings
from lodger.settings.keys import EXTRA_KEYS_PATH, KEY_PATH, public_keys
from lodger.settings.layers import dotted, leaves, merge_layers
from lodger.settings.validate import readable
from lodger.stack.engine import label
from lodger.stack.state import Export

_NAMED = 3


class ChangedError(LodgerError):
    def __init__(self, what: str, names: Sequence[str] = ()) -> None:
        more = [f"and {len(names) - _NAMED} more"] * (len(names) > _NAMED)
        listed = f" ({', '.join([*names[:_NAMED], *more])})" if names else ""
        super().__init__(
            f"{what} meanwhile{listed}. Nobody has agreed to what would follow, so this command ends here. "
            "Run it again to see what it would do now."
        )


def cloud_settings(export: Export) -> dict[str, Any]:
    """Returns by key all of today's config that `pulumi up` or a move acts on. That leaves out the task."""
    config, root = export.project.config(export.stack), export.project.root
    # The provider's config names the subscription or the project.
    found: dict[str, Any] = {key: value for key, value in config.values.items() if not key.startswith("lodger:")}
    for placement in ({}, config.placement):
        layers, problems = config.with_placement(placement).layers(root)
        if problems:
            raise InputError(problems)
        settings = merge_layers(layers)
        given, ssh = leaves(settings), readable(settings).ssh
        for path, entries in ((KEY_PATH, ssh.public_key), (EXTRA_KEYS_PATH, ssh.extra_keys)):
            given[path] = public_keys(entries, path, root, None, Findings(layers))
        for key in (key for key in given if not is_of_task(key)):
            found.setdefault(dotted(key), []).append(given[key])
        found.setdefault(fallbacks.KEY, []).extend(
            (each.region, each.zone, each.settings) for layer in layers for each in layer.alternatives[1:]
        )
    return found


class Consent:
    """Follows the command's own changes to the state and to the settings, and raises `ChangedError` for any other."""

    def __init__(self, export: Export, settings: Mapping[str, Any] | None = None) -> None:
        """Both are from before the question. A command that does not apply the settings gives none."""
        self.export, self._settings = export, settings

    def check(self, *, settings: bool = True) -> None:
        if settings and self._settings is not None:
            try:
                now = cloud_settings(self.export)
            except InputError as error:
                raise ChangedError("The stack's settings were edited", [error.problems[0].where]) from None
            if keys := _differing(self._settings, now):
                raise ChangedError("The stack's settings were edited", keys)
        if urns := _differing(_contents(self.export), _contents(self._read())):
            raise ChangedError("Another command has changed the stack", [label(urn) for urn in urns])

    @contextmanager
    def acting(self, *, settings: bool = True) -> Iterator[None]:
        """Around each write to the state. Without `settings`, it is one that does not apply them."""
        self.check(settings=settings)
        try:
            yield
        except LodgerError:
            self.export = self._read()
            raise
        self.export = self._read()

    @contextmanager
    def moving(self) -> Iterator[None]:
        """Around the command's own edit of the stack file."""
        self.check()
        yield
        self._settings = cloud_settings(self.export)

    def _read(self) -> Export:
        return Export.read(self.export.project.root, self.export.stack)


def _contents(export: Export) -> dict[str, list[object]]:
    """Without the outputs, which a refresh or a restart changes."""
    found: dict[str, list[object]] = {}
    for each in (*export.made, *export.pending_creates):
        found.setdefault(each.urn, []).append((each.id, each.created, each.inputs, each.is_retained, each.is_protected))
    return found


def _differing(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]
