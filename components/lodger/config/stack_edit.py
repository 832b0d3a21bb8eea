"""Writes stack files and Pulumi.yaml, through ruamel.yaml's round trip.

The edits are made to ruamel's nodes, and not to Python values. A node holds a scalar as it was typed, so that 0123 and
1.10 survive although ruamel and Pulumi read them differently.
"""

import codecs
import copy
import io
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.serializer import Serializer
from ruamel.yaml.tokens import CommentToken

from lodger.config.yaml_reader import first_document, plain_key, read_stack_source, split_documents
from lodger.errors import InputError, KeyPath, LodgerError
from lodger.settings.layers import merge

#: Each of these comments goes beside the key at its path, when a map is added there.
Comments = Mapping[Any, str]

_TAG = "tag:yaml.org,2002:"
_LINE_END = re.compile(r"\r\n?|\n")
#: Every YAML reader takes this for text, even without quotes. Between braces, Pulumi's stops at a question mark.
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off)\Z)[A-Za-z/][^?]*")
_NO_WRAPPING = 10_000_000
_RESOLVER = VersionedResolver()


def data_in(text: str, source: str) -> dict[str, Any]:
    return dict(first_document(text, source).data)


def as_yaml(data: Mapping[str, Any], comments: Comments | None = None) -> str:
    return _dump(_new_node(data, (), comments or {}), indent=2, dash_offset=2)


def stack_text(config: Mapping[str, Any], before: str = "") -> str:
    """Returns the stack file `before` with the keys of `config` replaced. None removes a key."""
    source = "the stack file"
    data = data_in(before, source)
    values = {**(data.get("config") or {}), **config}
    kept = {key: value for key, value in values.items() if value is not None or key not in config}
    return edited(before, {**data, "config": kept}, source)


def edited(text: str, wanted: Mapping[str, Any], source: str, *, comments: Comments | None = None) -> str:
    """Returns `text`, changed so that Pulumi reads it as `wanted`."""
    wanted, stored = json.loads(json.dumps(wanted)), data_in(text, source)  # JSON makes lists of tuples.
    if stored == wanted:
        return text
    head, body, rest = split_documents(text)
    try:
        body = _edit_document(_LINE_END.sub("\n", body), stored, wanted, comments or {})
    except YAMLError as error:
        line = len(_LINE_END.findall(head)) + getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise InputError.at(f"{source}:{line}", "cannot be edited. Use spaces, not tabs, and plain YAML.") from None
    if head and not head.endswith(("\r", "\n")):
        body = f"\n{body}"
    result = head + body.replace("\n", found[0] if (found := _LINE_END.search(text)) else "\n") + rest
    with suppress(InputError):
        if data_in(result, source) == wanted:
            return result
    raise InputError.at(source, "cannot be edited without changing another value. Write out its aliases and tags.")


def update_file(path: Path, changes: Mapping[str, Any], comments: Comments | None = None) -> None:
    """Merges `changes` into a file of Pulumi's."""
    text = read_stack_source(path, path.name)
    save_text(path, edited(text, merge(data_in(text, path.name), changes), path.name, comments=comments))


def save_text(path: Path, text: str) -> None:
    """Replaces the file in one step, and keeps its encoding, its mode and a link to it."""
    path = path.resolve()
    try:
        before = path.read_bytes()
        if before.startswith(codecs.BOM_UTF16_BE):  # Python's utf-16 would write this computer's byte order.
            raw = codecs.BOM_UTF16_BE + text.encode("utf-16-be")
        else:
            raw = text.encode(json.detect_encoding(before))
        if raw == before:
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


def _edit_document(text: str, stored: Any, wanted: Any, comments: Comments) -> str:
    with suppress(ValueError):
        if json.loads(text):
            found = re.search(r"\n([ \t]+)", text)
            return json.dumps(wanted, indent=found[1] if found else None, ensure_ascii=False) + "\n"
    root = YAML().compose(text)
    if root is None:
        return as_yaml(wanted, comments)
    layout = _Layout(root, text)
    root = _update(root, stored, wanted, (), comments)
    indent = layout.indent or 2
    # Pulumi indents a list as far as a map, so that is the default.
    return _dump(root, indent, indent if layout.dash_offset is None else layout.dash_offset) + layout.pending


def _update(node: Any, stored: Any, wanted: Any, path: KeyPath, comments: Comments, is_alias: bool = False) -> Any:
    """Returns a node that reads as `wanted`. It never changes `node`, which an alias may repeat elsewhere."""
    if stored == wanted:
        return node
    if not (stored and wanted and type(stored) is type(wanted) and isinstance(wanted, dict | list)):
        new = _new_node(wanted, path, comments)
        if node.comment and node.comment[0] and not is_alias:
            new.comment = [node.comment[0], None]
        return new
    new = copy.copy(node)
    new.anchor = None
    if isinstance(wanted, list):
        unused: dict[str, deque[Any]] = defaultdict(deque)
        for value, item in zip(stored, node.value, strict=True):
            unused[repr(value)].append(item)
        new.value = [same.popleft() if (same := unused[repr(each)]) else _new_node(each, (), {}) for each in wanted]
        return new
    if is_alias and stored.keys() <= wanted.keys():
        new.value, new.flow_style, new.comment = [(_plain_node("<<"), node)], True, None
    new.value = _update_entries(new.value, stored, wanted, path, comments)
    return new


def _update_entries(entries: list[Any], stored: Any, wanted: Any, path: KeyPath, comments: Comments) -> list[Any]:
    # A key that came through << can be overridden, but it can only be removed by writing out the others.
    keeps_merges = stored.keys() <= wanted.keys()
    updated, to_add = [], dict(wanted)
    for key, value in entries:
        if key.tag == f"{_TAG}merge":
            updated += [(key, value)] if keeps_merges else []
        elif (name := _key_name(key)) in to_add:
            is_alias = value.anchor is not None and value.start_mark.index < key.start_mark.index
            updated.append((key, _update(value, stored[name], to_add.pop(name), (*path, name), comments, is_alias)))
    merged = stored if keeps_merges else {}
    new = {name: value for name, value in to_add.items() if name not in merged or merged[name] != value}
    return [*updated, *_new_node(new, path, comments).value]


def _key_name(key: Any) -> str:
    return str(key.value) if key.style or key.ctag.handle else plain_key(key.value)


def _new_node(value: Any, path: KeyPath, comments: Comments) -> Any:
    if isinstance(value, Mapping):
        entries = [(_new_node(key, (), {}), _new_node(each, (*path, key), comments)) for key, each in value.items()]
        comment = [_comment(f" # {comments[path]}\n"), None] if path in comments else None
        return MappingNode(f"{_TAG}map", entries, flow_style=not value, comment=comment)
    if isinstance(value, list | tuple):
        return SequenceNode(f"{_TAG}seq", [_new_node(each, (), {}) for each in value], flow_style=not value)
    if not isinstance(value, str):
        return _plain_node(json.dumps(value))
    if "\n" in value and value[0].isalnum() and value.replace("\n", "").isprintable() and not value.endswith("\n\n"):
        return ScalarNode(f"{_TAG}str", value, style="|")
    return ScalarNode(f"{_TAG}str", value, style=None if _PLAIN.fullmatch(value) and value.isprintable() else '"')


def _plain_node(text: str) -> ScalarNode:
    return ScalarNode(_RESOLVER.resolve(ScalarNode, text, (True, False)), text)


def _comment(text: str) -> CommentToken:
    return CommentToken(text, CommentMark(0))


class _Layout:
    """Measures a document's indentation, and gives each comment line to the key or list item below it.

    ruamel gives such a line to the value above it, where it would be removed with the wrong key, and it drops the
    comments between brackets.
    """

    def __init__(self, root: Any, text: str) -> None:
        self.indent: int | None = None
        self.dash_offset: int | None = None
        #: No key has taken these comment lines yet. In the end, they are those that close the document.
        self.pending = ""
        self._text = text
        self._seen: set[Any] = set()
        self._visit(root)

    def _visit(self, node: Any, excess: int = 0, line_start: Any = None) -> None:
        """`line_start` is the key or item that starts the node's line. The output indents it `excess` spaces less."""
        if node in self._seen:
            return
        self._seen.add(node)
        above, below, closing = _take_comment_lines(node)
        if getattr(node, "flow_style", False):
            above, closing = above + self._take_inner_comments(node, (line_start or node).start_mark.column), ""
        elif node is line_start and node.comment[1]:  # ruamel cannot write a comment after the | of a list item.
            above += f"{node.comment[1].pop().strip()}\n"
        self.pending += above
        if line_start and self.pending:
            line_start.comment[1], self.pending = [*(line_start.comment[1] or ()), _comment(self.pending)], ""
        # A comment that kept more indentation than the block text above it would become a part of that text.
        self.pending += re.sub(rf"(?m)^ {{0,{max(excess, 0)}}}", "", below)
        for entry in node.value if _is_block(node) else ():
            key, value = entry if isinstance(entry, tuple) else (entry, entry)
            self._visit(key, excess, line_start=key)
            if value not in self._seen and _is_block(value):
                self._visit(value, excess + self._measure(key, value))
            else:
                self._visit(value, excess, line_start=key)
        self.pending += closing

    def _measure(self, key: Any, block: Any) -> int:
        """The first block of its kind sets the indentation. Returns by how much this one exceeds it."""
        if isinstance(block, SequenceNode):
            offset = max(block.value[0].start_mark.column - len("- ") - key.start_mark.column, 0)
            self.dash_offset = offset if self.dash_offset is None else self.dash_offset
            return int(offset - self.dash_offset)
        offset = block.value[0][0].start_mark.column - key.start_mark.column
        self.indent = self.indent or offset
        return int(offset - self.indent)

    def _take_inner_comments(self, flow: Any, column: int) -> str:
        """Returns the comments between a collection's brackets, each on a line of its own."""
        text, nodes = self._text[flow.start_mark.index : flow.end_mark.index], [flow]
        for node in nodes:
            for entry in () if isinstance(node, ScalarNode) else node.value:
                for child in set(entry if isinstance(entry, tuple) else [entry]) - self._seen:
                    child.comment = None
                    self._seen.add(child)
                    nodes.append(child)
        tokens = YAML(typ="safe", pure=True).scan(text) if "#" in text else ()
        gaps = (text[left.end_mark.index : right.start_mark.index] for left, right in pairwise(tokens))
        return "".join(f"{' ' * column}{comment}\n" for gap in gaps for comment in re.findall("#.*", gap))


def _is_block(node: Any) -> bool:
    return not (isinstance(node, ScalarNode) or node.flow_style)


def _take_comment_lines(node: Any) -> tuple[str, str, str]:
    """Leaves the node only the comment beside it. Returns the lines above it, below its start and at its end."""
    beside, above, closing = [*(node.comment or ()), None, None, None][:3]
    # The comment after a block text's | or > is among those above, as plain text.
    node.comment = [None, [each for each in above or () if isinstance(each, str)] or None]
    if not beside or getattr(node, "style", None) in ("|", ">"):
        return _text_of(above), _text_of([beside]), _text_of(closing)
    first, _, below = beside.value.partition("\n")
    node.comment[0] = CommentToken(f"{first}\n", beside.start_mark) if first else None
    return _text_of(above), below, _text_of(closing)


def _text_of(tokens: Any) -> str:
    comments = (each for each in tokens or () if isinstance(each, CommentToken))
    return "".join(each.value if each.value[:1] == "\n" else " " * each.column + each.value for each in comments)


class _Serializer(Serializer):
    """Writes an alias only where the file had one, and under its name. ruamel would number every repeated node."""

    def anchor_node(self, node: Any) -> None:
        pass

    def serialize_node(self, node: Any, parent: Any, index: Any) -> None:
        if getattr(node, "style", None) == ">":  # ruamel marks each fold with \a, and fails at one before an indent.
            node.value = re.sub(r"\a(?! \S)", "", node.value)
        self.anchors[node] = node.anchor
        if node.anchor is None:
            self.serialized_nodes.pop(node, None)
        super().serialize_node(node, parent, index)
        node.comment = None  # An edited copy may share the node, and one comment is enough.


def _dump(root: Any, indent: int, dash_offset: int) -> str:
    yaml, stream = YAML(), io.StringIO()
    yaml.Serializer, yaml.width = _Serializer, _NO_WRAPPING
    yaml.brace_single_entry_mapping_in_flow_sequence = True
    yaml.indent(mapping=indent, sequence=dash_offset + 2, offset=dash_offset)
    yaml.serialize(root, stream)
    return stream.getvalue()
