"""Where each key and value of a YAML text begins and ends."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

from lodger.config.pulumi_scalars import plain_key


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
