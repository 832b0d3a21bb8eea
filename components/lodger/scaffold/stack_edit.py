"""Edits a stack file's text in place, so that every line that need not change stays as it is.

Loading and dumping would respell numbers and lay the file out anew. So this replaces one span of the text at a time,
and reads the result as Pulumi does, until it gives the wanted data. That also mends the aliases of a changed anchor.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml.error import YAMLError

from lodger.config.stack_file import first_document
from lodger.errors import InputError
from lodger.scaffold.stack_text import one_line
from lodger.scaffold.yaml_spans import Entry, Span, entry_at, spans
from lodger.spec.layers import dotted, leaves, value_at

Path = tuple[str, ...]

_MERGE = "<<"
_LINE_END = re.compile(r"\r\n|\r|\n")


def data_in(text: str, source: str) -> dict[str, Any]:
    return dict(first_document(text, source).data)


def edited(
    text: str,
    wanted: Mapping[str, Any],
    source: str,
    *,
    copies: tuple[Path, Path] | None = None,
    comments: Mapping[Path, str] | None = None,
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


def _repeats(text: str, source: str) -> set[Path]:
    def beside_merges(span: Span, path: Path) -> Iterator[Path]:
        for key, entry in span.entries.items():
            yield from [(*path, key)] if key != _MERGE and _MERGE in span.entries else []
            yield from beside_merges(entry.value, (*path, key))

    paths = beside_merges(spans(text), ()) if _MERGE in text else ()
    return {path for path in paths if _gives(_without(text, path), (), data_in(text, source))}


@dataclass
class _Editor:
    original: str
    source: str
    copies: tuple[Path, Path] | None
    comments: Mapping[Path, str]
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

    def _step(self, span: Span, holder: Entry | None, have: Any, want: Any, path: Path) -> str:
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

    def _replaced(self, entry: Entry | None, value: Any, path: Path) -> str:
        if entry is None:
            raise self._stuck(path)
        column = None if entry.in_flow else entry.column
        texts = (self._value(value, path, column, copy) for copy in (True, False))
        return self._first_right(
            (_spliced(self.text, entry.value_start, entry.end, each) for each in texts), path, value
        )

    def _added(self, span: Span, key: str, value: Any, path: Path, copy: bool) -> str:
        last = next(reversed(span.entries.values()), None)
        new = f"{self._plain(key)}:{self._value(value, path, last.column if last and not span.is_flow else None, copy)}"
        if last is None:
            return _spliced(self.text, span.end - 1, span.end - 1, new)
        if not span.is_flow:
            end = _end_of_line(self.text, last.end)
            return _spliced(self.text, end, end, self._new_line(last.column) + new)
        starts_line = not self.text[last.start - last.column : last.start].strip()
        return _spliced(self.text, last.end, last.end, f",{self._new_line(last.column) if starts_line else ' '}{new}")

    def _value(self, value: Any, path: Path, column: int | None, copy: bool) -> str:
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

    def _copied(self, value: Any, path: Path, column: int | None) -> str | None:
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

    def _first_right(self, texts: Iterator[str], path: Path, value: Any) -> str:
        if text := next((each for each in texts if _gives(each, path, value)), None):
            return text
        raise self._stuck(path)

    def _stuck(self, path: Path) -> InputError:
        where = f"{dotted(path[2:])} ({self.source})" if path[2:] else self.source
        return InputError.at(where, "cannot be edited without changing another value. Write its aliases out in full.")


def _gives(text: str, path: Path, value: Any) -> bool:
    try:
        return bool(value_at(data_in(text, ""), path) == value)
    except InputError:
        return False


def _without(text: str, path: Path) -> str:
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
