"""Reads YAML as people save it, keeps each key's line, and refuses what would exhaust the machine."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml

from lodger.errors import InputError
from lodger.settings.layers import KeyPath
from lodger.system.text import decode

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 40
#: Values are counted after aliases are expanded.
MAX_VALUES = 50_000
#: A longer number is text.
MAX_DIGITS = 100

_YAML_TAG = "tag:yaml.org,2002:"
_TEXT_TAG, _PLAIN_TAG, _MERGE_TAG = (f"{_YAML_TAG}{name}" for name in ("str", "plain", "merge"))
_PASTED_SPACE = re.compile(r" *(?:[\w.-]+:|-)?\xa0")

ScalarReader = Callable[[yaml.ScalarNode], Any]


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def resolve(self, kind: type[yaml.Node], value: str, implicit: Any) -> str:
        """Tells plain text from quoted or tagged text, since another reader may take the first for a number."""
        tag: str = super().resolve(kind, value, implicit)
        return _PLAIN_TAG if tag == _TEXT_TAG and implicit[0] else tag


def is_marked_as_text(node: yaml.ScalarNode) -> bool:
    return node.tag == _TEXT_TAG or not node.tag.startswith(_YAML_TAG)


@dataclass(frozen=True)
class Document:
    """Holds one YAML document. Every map key in `data` is text."""

    source: str
    data: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)
    #: Each scalar is kept as it was typed, since 1.10 may be a version and not a number.
    written: dict[KeyPath, str] = field(default_factory=dict)
    #: The keys that were read as something else are kept as they were typed.
    written_keys: dict[KeyPath, str] = field(default_factory=dict)
    #: These top-level keys hold something that an alias repeats.
    aliased: set[str | int] = field(default_factory=set)
    #: From this line on, the file holds more that is not read.
    unread_from: int | None = None

    def place(self, path: KeyPath) -> str:
        """Names the line of `path`, or of the nearest key above it, like "task.yaml:7"."""
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return next((f"{self.source}:{self.lines[each]}" for each in prefixes if each in self.lines), self.source)

    def places_under(self, prefix: KeyPath = ()) -> dict[KeyPath, str]:
        size = len(prefix)
        return {path[size:]: f"{self.source}:{line}" for path, line in self.lines.items() if path[:size] == prefix}


def _python_scalar(node: yaml.ScalarNode) -> Any:
    """Reads a value as PyYAML does, and so as SkyPilot and Ray do. Dates and unknown tags stay text."""
    if node.tag.rpartition(":")[2] not in ("null", "bool", "int", "float") or len(node.value) > MAX_DIGITS:
        return node.value
    try:
        return yaml.constructor.SafeConstructor().construct_object(node)
    except (ValueError, LookupError):
        return node.value


def read_file(path: Path, source: str) -> list[Document]:
    """Returns the file's documents that are not empty. `source` is the file's name in messages."""
    return read_text(read_source(path, source), source)


def read_source(path: Path, source: str, pulumi_encodings: Collection[str] = ()) -> str:
    """Returns the file's text. A file that Pulumi reads too must be in one of `pulumi_encodings`."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError.at(source, f"cannot be read: {error.strerror}. Check the path.") from None
    except ValueError:
        raise InputError.at(repr(source), "is not a file's name. Check the path.") from None
    if len(raw) > MAX_BYTES:
        raise InputError.at(source, f"is larger than {MAX_BYTES // 1024} KiB, the most that Lodger reads.")
    if pulumi_encodings and json.detect_encoding(raw) not in pulumi_encodings:
        raise InputError.at(source, "is in an encoding that Pulumi does not read. Save the file as UTF-8.")
    try:
        return decode(raw)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError.at(f"{source}:{line}", "is neither UTF-8 nor UTF-16 text. Save the file as UTF-8.") from None


def read_text(
    text: str, source: str, scalar: ScalarReader = _python_scalar, key: ScalarReader = attrgetter("value")
) -> list[Document]:
    try:
        _check_shape(text, source)
        roots = list(yaml.compose_all(text, Loader=_Loader))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except (yaml.YAMLError, UnicodeError):
        bad = re.search(r"[^\t\n\r -~\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff\x85]", text)
        line = text.count("\n", 0, bad.start() if bad else 0) + 1
        raise InputError.at(f"{source}:{line}", "holds a control character. Is this a YAML text file?") from None
    builder = _Builder(source, scalar, key)
    return [document for document in map(builder.document, roots) if document.data is not None]


def _check_shape(text: str, source: str) -> None:
    """This looks only at the parser's events, because composing the nodes recurses."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, Loader=_Loader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise too_deep(f"{source}:{event.start_mark.line + 1}" if event.start_mark else source)
        if count > 3 * MAX_VALUES:
            raise _too_many(source)


def too_deep(where: str) -> InputError:
    return InputError.at(where, f"nests deeper than {MAX_DEPTH} levels, or an alias contains itself. Flatten it.")


def _too_many(where: str) -> InputError:
    return InputError.at(where, f"holds more than {MAX_VALUES} values once its aliases are expanded. Trim it.")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InputError:
    mark = error.problem_mark or error.context_mark
    index = mark.line if mark else 0
    if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and may meet its own limit first.
        return too_deep(f"{source}:{index + 1}")
    lines = text.splitlines()
    if index < len(lines) and re.match(r" *\t", lines[index]):
        return InputError.at(f"{source}:{index + 1}", "is indented with a tab, which YAML forbids. Use spaces.")
    # The parser notices these only at the next line that holds something.
    filled = [number for number, line in enumerate(lines[: index + 1]) if line.strip()[:1] not in ("", "#")]
    for near in filled[-2:]:
        if _PASTED_SPACE.match(lines[near]):
            return InputError.at(f"{source}:{near + 1}", "has a no-break space, as web pages do. Type a plain one.")
        if lines[near].startswith("```"):
            return InputError.at(f"{source}:{near + 1}", "is a Markdown fence, not YAML. Remove the ``` lines.")
    opened = error.context_mark
    context = f" ({error.context} from line {opened.line + 1})" if opened and opened.line != index else ""
    return InputError.at(
        f"{source}:{index + 1}",
        f"is not valid YAML: {error.problem}{context}. Check the indentation and quotes.",
    )


class _Builder:
    def __init__(self, source: str, scalar: ScalarReader, key: ScalarReader) -> None:
        self._source = source
        self._scalar = scalar
        self._key = key
        self._values = 0
        self._characters = 0
        self._document = Document(source, None)
        self._first_paths: dict[yaml.Node, KeyPath] = {}

    def document(self, root: yaml.Node) -> Document:
        self._document = Document(self._source, None)
        return replace(self._document, data=self._value(root, ()))

    def _where(self, node: yaml.Node) -> str:
        return f"{self._source}:{node.start_mark.line + 1}"

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _too_many(self._source)
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._characters > MAX_BYTES:
            raise InputError.at(self._source, f"grows past {MAX_BYTES // 1024} KiB as its aliases expand. Trim it.")
        if depth > MAX_DEPTH:
            raise too_deep(self._where(node))

    def _value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._count(node, len(path))
        if (first := self._first_paths.setdefault(node, path))[:1] != path[:1]:
            self._document.aliased.update(first[:1])
        if isinstance(node, yaml.ScalarNode):
            self._document.written[path] = node.value
            return self._scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, (*path, index)) for index, item in enumerate(node.value)]
        entries = {self._key(key): (key, value) for key, value in self._entries(node, len(path))}
        self._document.written_keys.update(
            {(*path, name): key.value for name, (key, _) in entries.items() if name != key.value}
        )
        return {name: self._child(key, value, (*path, name)) for name, (key, value) in entries.items()}

    def _child(self, at: yaml.Node, value: yaml.Node, path: KeyPath) -> Any:
        self._document.lines[path] = at.start_mark.line + 1
        return self._value(value, path)

    def _entries(self, node: yaml.Node, depth: int) -> Iterator[tuple[yaml.ScalarNode, yaml.Node]]:
        """Yields a map's keys and values. Those from merge keys come first, so that its own win."""
        self._count(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise InputError.at(self._where(node), "is merged with <<, so it must be a map.")
        for key, value in node.value:
            if key.tag == _MERGE_TAG:
                for merged in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    yield from self._entries(merged, depth + 1)
        first_lines: dict[str, int] = {}
        for key, value in node.value:
            self._count(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise InputError.at(self._where(key), "has a list or map as a key. Quote text that starts with {.")
            if key.value in first_lines:
                message = f"repeats the key '{key.value}' of line {first_lines[key.value]}. Keep one."
                raise InputError.at(self._where(key), message)
            if key.tag != _MERGE_TAG:
                first_lines[key.value] = key.start_mark.line + 1
                yield key, value
