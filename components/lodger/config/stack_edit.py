"""Edits a stack file's text in place, so that every line that need not change stays as it is.

Loading and dumping would respell numbers and lay the file out anew. So this replaces one span of the text at a time,
and reads the result as Pulumi does, until it gives the wanted data. That also mends the aliases of a changed anchor.
"""

import codecs
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from lodger.config.stack_file import first_document, plain_key, split_first
from lodger.errors import InputError, LodgerError
from lodger.settings.layers import dotted, leaves, value_at

_PLAIN_START = re.compile(r"[A-Za-z/]")
_TEXT_TAG = "tag:yaml.org,2002:str"
_NO_WRAPPING = 1_000_000
_OPTIONS: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": _NO_WRAPPING}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        # Indents lists as Pulumi does, so that its first write makes a small diff.
        super().increase_indent(flow, False)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML quotes only what it would misread itself, and Pulumi also takes 1e3 and 0o17 for numbers.
        style = None if _PLAIN_START.match(data) and data.isprintable() else '"'
        is_script = "\n" in data and data[0].isalnum() and data.replace("\n", "").isprintable()
        return self.represent_scalar(_TEXT_TAG, data, "|" if is_script else style)


_Dumper.add_representer(str, _Dumper.represent_str)


def stack_text(config: Mapping[str, Any], before: str = "") -> str:
    """A stack file with `config`. All else in `before`, such as its salt and the providers' settings, stays."""
    root = yaml.compose(as_yaml({"config": dict(config)}), Loader=yaml.SafeLoader)
    assert root is not None
    own = root.value[0][1]
    first, rest = split_first(before)
    old = yaml.compose(first, Loader=yaml.SafeLoader)
    for key, value in old.value if isinstance(old, yaml.MappingNode) else ():
        if key.value != "config":
            root.value.insert(-1, (key, value))
        elif isinstance(value, yaml.MappingNode):
            own.value += [entry for entry in value.value if entry[0].value not in config]
    own.value = [(key, value) for key, value in own.value if config.get(key.value, "kept") is not None]
    return str(yaml.serialize(root, Dumper=_Dumper, allow_unicode=True, width=_NO_WRAPPING)) + rest


def one_line(value: Any) -> str:
    """A value as it may stand after a key, in a block or between braces."""
    return str(yaml.dump([value], Dumper=_Dumper, default_flow_style=True, **_OPTIONS)).strip()[1:-1]


def as_yaml(data: Mapping[str, Any]) -> str:
    return str(yaml.dump(data, Dumper=_Dumper, **_OPTIONS))


@dataclass(frozen=True)
class Span:
    """A value. Positions are indexes into the text."""

    start: int
    end: int
    #: The name that it is given with &, or that it stands for with *.
    anchor: str | None = None
    is_alias: bool = False
    is_flow: bool = False
    #: Those of a map, in the order written. A merge is the key <<.
    entries: dict[str, "Entry"] = field(default_factory=dict)
    is_map: bool = False


@dataclass(frozen=True)
class Entry:
    start: int
    column: int
    #: Just after the colon, or after the value's anchor, which other values may need.
    value_start: int
    value: Span
    in_flow: bool

    @property
    def end(self) -> int:
        return max(self.value.end, self.value_start)


def spans(text: str) -> Span:
    """Of the first document."""
    stream = iter(YAML(typ="safe", pure=True).parse(text))
    return _span(next(event for event in stream if isinstance(event, events.NodeEvent)), stream, text)


def entry_at(root: Span, path: tuple[str, ...]) -> Entry | None:
    entry = root.entries.get(path[0])
    return entry_at(entry.value, path[1:]) if entry and path[1:] else entry


def _span(event: Any, stream: Iterator[Any], text: str) -> Span:
    start, end = event.start_mark.index, event.end_mark.index
    if not isinstance(event, events.CollectionStartEvent):
        # A block scalar's mark lies past the blank lines that follow it, and an empty one's may lie anywhere.
        end = start + len(text[start:end].rstrip()) if end > start else 0
        return Span(start, end, event.anchor, is_alias=isinstance(event, events.AliasEvent))
    is_map, is_flow = isinstance(event, events.MappingStartEvent), bool(event.flow_style)
    entries = {}
    while not isinstance(inner := next(stream), events.CollectionEndEvent):
        first = _span(inner, stream, text)
        if is_map:
            value = _span(next(stream), stream, text)
            entry = Entry(first.start, inner.start_mark.column, _value_start(first, value, text), value, is_flow)
            entries[_name(inner)] = entry
        end = entry.end if is_map else max(first.end, end)
    return Span(start, inner.end_mark.index if is_flow else end, event.anchor, False, is_flow, entries, is_map)


def _name(key: Any) -> str:
    """As Pulumi reads it."""
    if not isinstance(key, events.ScalarEvent):
        return ""
    return str(key.value) if key.style or key.tag else plain_key(key.value)


def _value_start(key: Span, value: Span, text: str) -> int:
    if value.anchor and not value.is_alias:
        return text.index(f"&{value.anchor}", value.start) + len(value.anchor) + 1
    return text.find(":", key.end) + 1


Keys = tuple[str, ...]

_MERGE = "<<"
_LINE_END = re.compile(r"\r\n|\r|\n")


def data_in(text: str, source: str) -> dict[str, Any]:
    return dict(first_document(text, source).data)


def edited(
    text: str,
    wanted: Mapping[str, Any],
    source: str,
    *,
    copies: tuple[Keys, Keys] | None = None,
    comments: Mapping[Keys, str] | None = None,
) -> str:
    """`text`, changed to read as `wanted`.

    A value written under the second path of `copies` is spelled like its equal under the first. `comments` go beside
    new maps.
    """
    try:
        return _Editor(text if data_in(text, source) else "config:\n", source, copies, comments or {}).run(wanted)
    except YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise InputError.at(f"{source}:{line}", "cannot be edited. Use spaces, not tabs, and plain YAML.") from None


def without_repeats(text: str, before: str, source: str) -> str:
    """Drops each key that says the same as the << beside it, unless it already did so `before`."""
    for path in sorted(_repeats(text, source) - _repeats(before, source)):
        text = _without(text, path)
        holder = entry_at(spans(text), path[:-1])
        if holder and (bare := re.fullmatch(rf"{{{_MERGE}: (\*\S+)}}", text[holder.value.start : holder.end])):
            text = _spliced(text, holder.value.start, holder.end, bare[1])
    return text


def _repeats(text: str, source: str) -> set[Keys]:
    def beside_merges(span: Span, path: Keys) -> Iterator[Keys]:
        for key, entry in span.entries.items():
            yield from [(*path, key)] if key != _MERGE and _MERGE in span.entries else []
            yield from beside_merges(entry.value, (*path, key))

    paths = beside_merges(spans(text), ()) if _MERGE in text else ()
    return {path for path in paths if _gives(_without(text, path), (), data_in(text, source))}


@dataclass
class _Editor:
    original: str
    source: str
    copies: tuple[Keys, Keys] | None
    comments: Mapping[Keys, str]
    text: str = field(init=False)

    def __post_init__(self) -> None:
        self.text = self.original
        self._spans = spans(self.original)
        self._data = data_in(self.original, self.source)
        self._line_end = found[0] if (found := _LINE_END.search(self.original)) else "\n"
        config = self._spans.entries.get("config")
        first = next(iter(config.value.entries.values()), None) if config else None
        self._indent = first.column - config.column if first and config and not first.in_flow else 2
        self._is_json = False
        with suppress(ValueError):
            self._is_json = bool(json.loads(self.original))

    def run(self, wanted: Mapping[str, Any]) -> str:
        for _ in range(2 * (len(leaves(wanted)) + len(leaves(self._data))) + 1):
            if (have := data_in(self.text, self.source)) == wanted:
                return self.text
            self.text = self._step(spans(self.text), None, have, wanted, ())
        raise self._stuck(())

    def _step(self, span: Span, holder: Entry | None, have: Any, want: Any, path: Keys) -> str:
        """The text with the first difference under `path` put right."""
        if not (isinstance(have, Mapping) and isinstance(want, Mapping) and want):
            return self._replaced(holder, want, path)
        key = next(key for key in {**have, **want} if (key in have, have.get(key)) != (key in want, want.get(key)))
        entry = span.entries.get(key)
        if span.is_alias and have.keys() <= want.keys():
            return _spliced(self.text, span.start, span.end, f"{{{_MERGE}: *{span.anchor}}}")
        if key not in want:
            can_go = entry and len(span.entries) > 1
            return _without(self.text, (*path, key)) if can_go else self._replaced(holder, want, path)
        if entry:
            return self._step(entry.value, entry, have[key], want[key], (*path, key))
        return self._first_right(
            (self._added(span, key, want[key], (*path, key), copy) for copy in (True, False)), (*path, key), want[key]
        )

    def _replaced(self, entry: Entry | None, value: Any, path: Keys) -> str:
        if entry is None:
            raise self._stuck(path)
        column = None if entry.in_flow else entry.column
        texts = (self._value(value, path, column, copy) for copy in (True, False))
        return self._first_right(
            (_spliced(self.text, entry.value_start, entry.end, each) for each in texts), path, value
        )

    def _added(self, span: Span, key: str, value: Any, path: Keys, copy: bool) -> str:
        last = next(reversed(span.entries.values()), None)
        new = f"{self._plain(key)}:{self._value(value, path, last.column if last and not span.is_flow else None, copy)}"
        if last is None:
            return _spliced(self.text, span.end - 1, span.end - 1, new)
        if not span.is_flow:
            end = _end_of_line(self.text, last.end)
            return _spliced(self.text, end, end, self._new_line(last.column) + new)
        starts_line = not self.text[last.start - last.column : last.start].strip()
        return _spliced(self.text, last.end, last.end, f",{self._new_line(last.column) if starts_line else ' '}{new}")

    def _value(self, value: Any, path: Keys, column: int | None, copy: bool) -> str:
        """What follows the colon of a key at `column`, or of one between braces."""
        if copy and (copied := self._copied(value, path, column)):
            return copied
        if not isinstance(value, Mapping) or not value:
            return f" {self._plain(value)}"
        inner = None if column is None else column + self._indent
        parts = [f"{self._plain(key)}:{self._value(each, (*path, key), inner, copy)}" for key, each in value.items()]
        if inner is None:
            return f" {{{', '.join(parts)}}}"
        comment = f"  # {self.comments[path]}" if path in self.comments else ""
        return comment + "".join(self._new_line(inner) + part for part in parts)

    def _copied(self, value: Any, path: Keys, column: int | None) -> str | None:
        if self.copies is None or path[: len(self.copies[1])] != self.copies[1]:
            return None
        twin = (*self.copies[0], *path[len(self.copies[1]) :])
        if (entry := entry_at(self._spans, twin)) is None or value_at(self._data, twin) != value:
            return None
        first, *rest = _LINE_END.split(self.original[entry.value_start : entry.end])
        shift = (column or 0) - entry.column
        moved = (" " * shift + line if shift >= 0 else line.removeprefix(" " * -shift) for line in rest)
        return self._line_end.join([first, *(new if old else old for old, new in zip(rest, moved, strict=True))])

    def _plain(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False) if self._is_json else one_line(value)

    def _new_line(self, column: int) -> str:
        return self._line_end + " " * column

    def _first_right(self, texts: Iterator[str], path: Keys, value: Any) -> str:
        if text := next((each for each in texts if _gives(each, path, value)), None):
            return text
        raise self._stuck(path)

    def _stuck(self, path: Keys) -> InputError:
        where = f"{dotted(path[2:])} ({self.source})" if path[2:] else self.source
        return InputError.at(where, "cannot be edited without changing another value. Write its aliases out in full.")


def _gives(text: str, path: Keys, value: Any) -> bool:
    try:
        return bool(value_at(data_in(text, ""), path) == value)
    except InputError:
        return False


def _without(text: str, path: Keys) -> str:
    """The inverse of adding a key to a map that has others."""
    root = spans(text)
    holder = entry_at(root, path[:-1]) if path[:-1] else None
    entries = (holder.value if holder else root).entries
    entry, index, listed = entries[path[-1]], list(entries).index(path[-1]), list(entries.values())
    if entry.in_flow:
        start, end = (listed[index - 1].end, entry.end) if index else (entry.start, listed[1].start)
        return _spliced(text, start, end, "")
    before = re.sub(r"(\r\n|\r|\n) *\Z", "", text[: entry.start])
    return before + text[_end_of_line(text, entry.end) :]


def _end_of_line(text: str, index: int) -> int:
    return found.start() if (found := _LINE_END.search(text, index)) else len(text)


def _spliced(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def save_text(path: Path, text: str) -> None:
    """Replaces the file in one step, and keeps its encoding, its mode and a link to it."""
    path = path.resolve()
    try:
        before = path.read_bytes()
        if (raw := _encoded(text, before)) == before:
            return
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lodger-") as folder:
            with (new := Path(folder, path.name)).open("wb") as file:
                file.write(raw)
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(path, new)
            new.replace(path)
    except OSError as error:
        raise LodgerError(f"{path} cannot be written: {error.strerror}.") from None


def _encoded(text: str, like: bytes) -> bytes:
    if like.startswith(codecs.BOM_UTF16_BE):
        return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    return text.encode(json.detect_encoding(like))
