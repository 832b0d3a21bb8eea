"""Reads a Pulumi stack file into the values that the Pulumi CLI would hand to the program."""

import json
import re
from dataclasses import replace
from pathlib import Path

from lodger.config.pulumi_scalars import project_scalar, pulumi_key, pulumi_scalar
from lodger.config.yaml_reader import Document, ScalarReader, decode_source, read_bytes, read_text
from lodger.errors import InputError

_PULUMIS_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")
_FILLER = r"(?:[ \t]*+(?:#[^\r\n]*+)?(?:\r\n?|\n|\Z))"
_START = re.compile(rf"(?:{_FILLER}|%[^\r\n]*+)*+(?:---(?=\s|\Z))?")
# YAML allows such a line nowhere inside a document.
_MARKER = r"(?<=[\r\n])(?:---|\.\.\.)(?=\s|\Z)"
_NOTHING = re.compile(rf"(?:{_FILLER}|{_MARKER})*+")


def read_stack_file(path: Path, source: str) -> Document:
    """The first document, with a map under `config`."""
    return read_stack_text(read_stack_source(path, source), source)


def read_project_file(path: Path, source: str) -> Document:
    document = read_stack_text(read_stack_source(path, source), source, project_scalar)
    if not document.lines:
        raise InputError.at(source, "is empty, and Pulumi needs a name and a runtime there. Restore it, or remove it.")
    return document


def read_stack_source(path: Path, source: str) -> str:
    raw = read_bytes(path, source)
    if json.detect_encoding(raw) not in _PULUMIS_ENCODINGS:
        raise InputError.at(source, "is in an encoding that Pulumi does not read. Save the file as UTF-8.")
    return decode_source(raw, source)


def read_stack_text(text: str, source: str, scalar: ScalarReader = pulumi_scalar) -> Document:
    document = first_document(text, source, scalar)
    if not isinstance(document.data, dict) or not isinstance(document.data.get("config") or {}, dict):
        raise InputError.at(source, "must be a map, with the settings under `config:`.")
    return replace(document, data={**document.data, "config": document.data.get("config") or {}})


def first_document(text: str, source: str, scalar: ScalarReader = pulumi_scalar) -> Document:
    first, _ = split_first(text)
    documents = read_text(first, source, scalar, pulumi_key)
    is_all = _NOTHING.fullmatch(text, len(first))
    return replace(
        documents[0] if documents else Document(source, {}),
        unread_from=None if is_all else len(re.split(r"\r\n?|\n", first)),
    )


def split_first(text: str) -> tuple[str, str]:
    """The first document, and the rest, at which Pulumi never looks."""
    start = _START.match(text)
    end = re.compile(_MARKER).search(text, start.end() if start else 0)
    return (text[: end.start()], text[end.start() :]) if end else (text, "")


def is_secure(value: object) -> bool:
    return isinstance(value, dict) and list(value) == ["secure"]
