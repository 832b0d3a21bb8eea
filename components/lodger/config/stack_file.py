"""Reads a Pulumi stack file into the values that the Pulumi CLI would hand to the program."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

from lodger.config.yaml_reader import MAX_DIGITS, Document, ScalarReader, is_marked_as_text, read_source, read_text
from lodger.errors import Finding, InputError, Severity
from lodger.settings.layers import KeyPath, dotted
from lodger.settings.validate import takes_text

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TIMESTAMP = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)"
    r"(?:(?P<between>[Tt]| +)(\d\d?):(\d\d?):(\d\d?)(?:[.,](?P<fraction>\d+))?(?P<zone>Z|[-+]\d\d:\d\d)?)?",
    re.ASCII,
)
#: Go's calendar repeats itself after so many years, and unlike Python's it has a year 0.
_CYCLE = 400
_PADDED_NUMBER = re.compile(r"0[0-9]+")

_PULUMIS_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")
_FILLER = r"(?:[ \t]*+(?:#[^\r\n]*+)?(?:\r\n?|\n|\Z))"
_START = re.compile(rf"(?:{_FILLER}|%[^\r\n]*+)*+(?:---(?=\s|\Z){_FILLER}*+)?")
# YAML allows such a line nowhere inside a document.
_MARKER = r"(?<=[\r\n])(?:---|\.\.\.)(?=\s|\Z)"
_NOTHING = re.compile(rf"(?:{_FILLER}|{_MARKER})*+")


def pulumi_scalar(node: yaml.ScalarNode) -> Any:
    """In a stack file, 0123 is 83, 1.0 is 1, a date gains a time, and yes is text."""
    if is_marked_as_text(node):
        return node.value
    value = _plain(node.value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _project_scalar(node: yaml.ScalarNode) -> Any:
    """In Pulumi.yaml, a timestamp comes out in another form."""
    if is_marked_as_text(node) or not (parts := _timestamp(node.value)):
        return pulumi_scalar(node)
    return "{}T{}{}".format(*parts)


def _pulumi_key(node: yaml.ScalarNode) -> str:
    return str(node.value) if is_marked_as_text(node) else plain_key(node.value)


def plain_key(text: str) -> str:
    """A map's key without quotes is read like a value, and then printed by Go."""
    match value := _plain(text):
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case float():
            number = Decimal(repr(value)).normalize()
            digits = len(number.as_tuple().digits)
            return f"{number:f}" if -4 <= number.adjusted() < 6 else f"{value:.{digits - 1}e}"
        case _:
            return str(value)


def _plain(text: str) -> Any:
    if text.lower() in _WORDS and text in (text.lower(), text.upper(), text.capitalize()):
        return _WORDS[text.lower()]
    digits = text if text.startswith(("_", "._")) else text.replace("_", "")
    if len(digits) > MAX_DIGITS:
        return text
    if _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    if parts := _timestamp(text):
        day, time, zone = parts
        offset = zone.replace(":", "")
        return f"{day} {time} +0000 UTC" if zone == "Z" else f"{day} {time} {offset} {offset}"
    return text


def _timestamp(text: str) -> tuple[str, str, str] | None:
    """Returns the day, the time and the zone. Go wants a zone after a T, and none after a space."""
    found = _TIMESTAMP.fullmatch(text)
    if not found or (found["between"] in ("T", "t")) != bool(found["zone"]):
        return None
    year, month, day, hour, minute, second = (int(each or 0) for each in found.group(1, 2, 3, 5, 6, 7))
    try:
        moment = datetime(year or _CYCLE, month, day, hour, minute, second)
    except ValueError:
        return None
    fraction = f".{(found['fraction'] or '')[:9]}".rstrip("0").rstrip(".")
    zone = "Z" if found["zone"] in (None, "+00:00", "-00:00") else found["zone"]
    return f"{year:04}-{moment:%m-%d}", f"{moment:%H:%M:%S}{fraction}", zone


def read_stack_file(path: Path, source: str) -> Document:
    """Returns the first document, which always has a map under `config`."""
    return read_stack_text(read_stack_source(path, source), source)


def read_project_file(path: Path, source: str) -> Document:
    document = read_stack_text(read_stack_source(path, source), source, _project_scalar)
    if not document.lines:
        raise InputError.at(source, "is empty, and Pulumi needs a name and a runtime there. Restore it, or remove it.")
    return document


def read_stack_source(path: Path, source: str) -> str:
    return read_source(path, source, _PULUMIS_ENCODINGS)


def read_stack_text(text: str, source: str, scalar: ScalarReader = pulumi_scalar) -> Document:
    document = first_document(text, source, scalar)
    if not isinstance(document.data, dict) or not isinstance(document.data.get("config") or {}, dict):
        raise InputError.at(source, "must be a map, with the settings under `config:`.")
    return replace(document, data={**document.data, "config": document.data.get("config") or {}})


def first_document(text: str, source: str, scalar: ScalarReader = pulumi_scalar) -> Document:
    first = "".join(split_documents(text)[:2])
    documents = read_text(first, source, scalar, _pulumi_key)
    is_all = _NOTHING.fullmatch(text, len(first))
    return replace(
        documents[0] if documents else Document(source, {}),
        unread_from=None if is_all else len(re.split(r"\r\n?|\n", first)),
    )


def split_documents(text: str) -> tuple[str, str, str]:
    """Returns what comes before the first document's content, that content, and the rest, which Pulumi ignores."""
    start = found.end() if (found := _START.match(text)) else 0
    end = found.start() if (found := re.compile(_MARKER).search(text, start)) else len(text)
    return text[:start], text[start:end], text[end:]


def is_secure(value: object) -> bool:
    return isinstance(value, dict) and list(value) == ["secure"]


def rewritten(document: Document, under: KeyPath, reader: str) -> Iterator[Finding]:
    """Warns of each key and value of the settings at `under` that is not read as it was typed.

    These are no errors, since stacks are up with them.
    """

    def warning(path: KeyPath, what: str, typed: str, read: object) -> Finding:
        fix = f'Put it in quotes: "{typed}". To keep a running stack unchanged, write "{read}".'
        return _warning(document, under, path, f"{reader} reads {what}{typed} as {read}. {fix}")

    for path, typed in _below(document.written_keys, under):
        yield warning(path, "the key ", typed, path[-1])
    for path, typed in _below(document.written, under):
        value = reduce(getitem, path, document.data)
        if _has_changed(value, typed, path[len(under) :]):
            yield warning(path, "", typed, value)


def leading_space_warnings(document: Document, under: KeyPath) -> Iterator[Finding]:
    """Pulumi passes a stack file through a YAML writer that gets such text wrong, with quotes or without."""
    message = "has several lines and starts with white space, which Pulumi drops or refuses. Start it with a word."
    for path, text in _below(document.written, under):
        lost = "" if path[-1] in ("run", "setup") else "\n\u2028\u2029"  # No script misses its first blank line.
        if "\n" in text and text[0] in "\t" + lost:
            yield _warning(document, under, path, message)


def _below(texts: Mapping[KeyPath, str], under: KeyPath) -> list[tuple[KeyPath, str]]:
    return [(path, text) for path, text in texts.items() if path[: len(under)] == under != path]


def _warning(document: Document, under: KeyPath, path: KeyPath, message: str) -> Finding:
    setting = path[len(under) :]
    return Finding(f"{dotted(setting)} ({document.place(path)})", message, Severity.WARNING, path=setting)


def _has_changed(value: object, typed: str, setting: KeyPath) -> bool:
    """Validation refuses a fraction or a truth value in the place of text, with the same advice."""
    if type(value) is int and not takes_text(setting):
        return bool(_PADDED_NUMBER.fullmatch(typed)) and str(value) != (typed.lstrip("0") or "0")
    return type(value) in (int, str) and str(value) != typed
