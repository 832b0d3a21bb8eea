"""A layer in the making from another tool's file, and typed access to that file's maps."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lodger.config.yaml_reader import Document
from lodger.errors import Finding, Severity, Topic, near_miss, select
from lodger.settings.keys import KEY_PATH
from lodger.settings.layers import Alternative, KeyPath, Layer, dotted, merge, value_at
from lodger.settings.models import SIZE_KEYS

_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class FileLayer(Layer):
    #: What the file says that belongs in a provider's config, by full key.
    provider_config: Mapping[str, str] = field(default_factory=dict)


def is_empty(value: object) -> bool:
    return value is None or value in ([], {}) or (isinstance(value, str) and not value.strip())


class Draft:
    """Collects settings, notes and problems. Each key that no reader asked for ends up with a note."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.data: dict[str, Any] = {}
        self.places: dict[KeyPath, str] = {}
        self.findings: list[Finding] = []
        self.provider_config: dict[str, str] = {}
        #: By pool, the size that applies when no layer gives one.
        self.default_sizes: dict[str, tuple[str, str]] = {}
        #: The one that became the cluster is the first.
        self.alternatives: list[Alternative] = []
        self._sections: dict[KeyPath, Section] = {}

    @property
    def root(self) -> "Section":
        return self.section((), self.document.data)

    def section(self, path: KeyPath, data: Mapping[str, Any]) -> "Section":
        return self._sections.setdefault(path, Section(self, path, data))

    def put(self, target: Sequence[str], value: Any, origin: KeyPath = ()) -> None:
        parent = self.data
        for key in target[:-1]:
            parent[key] = parent.get(key) or {}
            parent = parent[key]
        parent[target[-1]] = value
        self.places[tuple(target)] = self.document.place(origin)

    def add_pool(self, name: str, default_size: tuple[str, str]) -> None:
        self.data.setdefault("pools", {}).setdefault(name, {})
        self.default_sizes[name] = default_size

    def fill_sizes(self, merged: Mapping[str, Any]) -> None:
        for pool, (key, value) in self.default_sizes.items():
            if all(is_empty(value_at(merged, ("pools", pool, each))) for each in SIZE_KEYS):
                self.put(("pools", pool, key), value)

    def where(self, *paths: KeyPath) -> str:
        place = self.document.place(paths[0])
        return f"{', '.join(map(dotted, paths))} ({place})" if paths[0] else place

    def note(self, path: KeyPath, message: str) -> None:
        self.findings.append(Finding(self.where(path), message, Severity.NOTE, path=path))

    def error(self, path: KeyPath, message: str) -> None:
        self.findings.append(Finding(self.where(path), message, path=path))

    @property
    def errors(self) -> list[Finding]:
        return select(self.findings, Severity.ERROR)

    def layer(self, *, from_command_line: bool) -> FileLayer:
        for section in list(self._sections.values()):
            section.note_unknown_keys()
        return FileLayer(
            self.document.source,
            self.data,
            self.places,
            [each for each in dict.fromkeys(self.findings) if not each.blocks],
            from_command_line,
            self.provider_config,
            is_input_file=True,
            alternatives=[replace(each, place=self.document.place(each.origin)) for each in self.alternatives],
        )


class Section:
    """One map of the file. An empty value counts as absent, and one of the wrong type is reported and skipped."""

    def __init__(self, draft: Draft, path: KeyPath, data: Mapping[str, Any]) -> None:
        self.draft = draft
        self.path = path
        self.data = data
        self._asked: dict[str, None] = {}
        self._by_lower = {key.lower(): key for key in data}

    def _spelling(self, key: str) -> str:
        return key if key in self.data else self._by_lower.get(key.lower(), key)

    def at(self, key: str) -> KeyPath:
        return (*self.path, self._spelling(key))

    def mentions(self, key: str) -> bool:
        return self._spelling(key) in self.data

    def raw(self, key: str) -> Any:
        self._asked[self._spelling(key)] = None
        return self.data.get(self._spelling(key))

    def get(self, key: str) -> Any:
        value = self.raw(key)
        return None if is_empty(value) else value

    def text(self, key: str) -> str | None:
        value = self.get(key)
        return None if value is None else self._as_text(self.at(key), value)

    def word(self, key: str) -> str | None:
        """Text in which letter case and the space around it mean nothing."""
        text = self.text(key)
        return text and text.strip().lower()

    def texts(self, key: str) -> list[str]:
        """A list of text, which may be written as its only item."""
        return [text for path, item in self._items(key) if (text := self._as_text(path, item))]

    def flag(self, key: str) -> bool | None:
        word = self.word(key)
        if word is not None and word not in _FLAGS:
            self.error(key, "must be true or false.")
        return _FLAGS.get(word or "")

    def count(self, key: str) -> int | None:
        word = self.word(key)
        if word is None:
            return None
        digits = word.removesuffix(".0")
        if digits.isascii() and digits.isdigit() and len(digits) < 10:
            return int(digits)
        self.error(key, "must be a whole number, 0 or more.")
        return None

    def section(self, key: str) -> "Section":
        return self._as_section(self.at(key), self.get(key))

    def sections(self, key: str) -> list["Section"]:
        """A list of maps, which may be written as its only item."""
        return [self._as_section(path, item) for path, item in self._items(key)]

    def _items(self, key: str) -> list[tuple[KeyPath, Any]]:
        value, path = self.get(key), self.at(key)
        items = [((*path, index), item) for index, item in enumerate(value)] if isinstance(value, list) else []
        return [each for each in items or [(path, value)] if each[1] == {} or not is_empty(each[1])]

    def _as_text(self, path: KeyPath, value: object) -> str | None:
        if isinstance(value, list | dict):
            self.draft.error(path, "must be text, not a list or a map. Quote text that holds ': '.")
            return None
        return self.draft.document.written.get(path, str(value))

    def _as_section(self, path: KeyPath, value: object) -> "Section":
        if value is not None and not isinstance(value, dict):
            self.draft.error(path, "must be a map, with a `key: value` on each indented line.")
        return self.draft.section(path, value if isinstance(value, dict) else {})

    def put(self, key: str, target: Sequence[str], value: Any) -> None:
        """Sets `target` to a value that was worked out from `key`, unless it is empty."""
        if not is_empty(value):
            self.draft.put(target, value, self.at(key))

    def copy(self, key: str, target: Sequence[str]) -> None:
        """Hands the text on unchecked: the setting's own check will name this line."""
        self.put(key, target, self.text(key))

    def copy_texts(self, key: str, target: Sequence[str]) -> None:
        self.put(key, target, self.texts(key))

    def copy_tags(self, key: str) -> None:
        tags = self.section(key)
        for name in tags.data:
            if (value := tags.text(name)) is not None or tags.raw(name) == "":
                self.draft.put(("tags", name), value or "", tags.at(name))

    def note(self, key: str, message: str) -> None:
        self.raw(key)
        self.draft.note(self.at(key), message)

    def warn(self, key: str, message: str) -> None:
        """For what would keep the task from doing its work."""
        self.raw(key)
        path = self.at(key)
        self.draft.findings.append(Finding(self.draft.where(path), message, Severity.WARNING, Topic.TASK, path))

    def error(self, key: str, message: str) -> None:
        self.draft.error(self.at(key), message)

    def skip(self, keys: str | Iterable[str], reason: str) -> None:
        """One note for those of `keys` that have a value. `reason` says why they have no effect."""
        paths = [self.at(key) for key in ([keys] if isinstance(keys, str) else keys) if self.get(key) is not None]
        if paths:
            where = self.draft.where(*paths)
            self.draft.findings.append(Finding(where, f"not used, because {reason}", Severity.NOTE, path=paths[0]))

    def skip_each(self, reasons: Mapping[str, str]) -> None:
        for reason in dict.fromkeys(reasons.values()):
            self.skip([key for key in reasons if reasons[key] == reason], reason)

    def unread(self) -> list[str]:
        return [key for key, value in self.data.items() if key not in self._asked and not is_empty(value)]

    def note_unknown_keys(self) -> None:
        absent = [key for key in self._asked if key not in self.data]
        for key in self.unread():
            self.skip(key, f"Lodger knows no such key here.{near_miss(key, absent)}")


_LONGEST = 40


def plain_name(written: str) -> str:
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", written) if not unicodedata.combining(each))
    return re.sub(r"[^A-Za-z0-9_-]+", "-", unaccented).strip("-_")


def read_cluster_name(section: Section, key: str) -> None:
    if (written := section.text(key)) is None:
        return
    name = plain_name(plain_name(written)[:_LONGEST])
    if not name:
        section.skip(key, "it has no letter or digit that a cloud takes in a name.")
    elif name != written.strip():
        section.note(key, f"the cluster is called {name}.")
    section.put(key, ("name",), name)


_PATH = re.compile(r"~[^\n]*|[^\n]*\.pub")
_KEY_TEXT = re.compile(r"\S+\s+AAAA")


def without_missing_keys(layer: FileLayer) -> FileLayer:
    written = value_at(layer.data, KEY_PATH)
    entries = written if isinstance(written, list) else [written]
    missing = [entry for entry in entries if _is_missing_file(entry)]
    if not layer.from_command_line or not missing:
        return layer
    kept = [entry for entry in entries if entry not in missing]
    # The private key goes too, or it would be tried with the public half of another.
    unset = {"public_key": kept} if kept else {"public_key": None, "private_key": None}
    reason = f"not used, because {' and '.join(missing)} does not exist."
    note = Finding(f"ssh.public_key ({layer.place(KEY_PATH)})", reason, Severity.NOTE, path=KEY_PATH)
    data = {**layer.data, "ssh": merge(layer.data["ssh"], unset)}
    return replace(layer, data=data, findings=[*layer.findings, note])


def _is_missing_file(entry: object) -> bool:
    if not isinstance(entry, str) or not _PATH.fullmatch(entry) or _KEY_TEXT.match(entry):
        return False
    # Unlike pathlib's, these never raise, whatever the name.
    return not entry.isprintable() or not os.path.exists(os.path.expanduser(entry))  # noqa: PTH110, PTH111
