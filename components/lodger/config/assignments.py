"""Reads `--set KEY=VALUE`. Where the setting holds text, the value stays as it was typed."""

import re
from typing import Any

from lodger.config.pulumi_scalars import pulumi_scalar
from lodger.config.stack_config import CLUSTER
from lodger.config.yaml_reader import MAX_DEPTH, Document, read_text
from lodger.errors import InputError
from lodger.spec.layers import KeyPath, Layer, nest
from lodger.spec.setting_types import is_list, is_map, takes_text

_QUOTED = re.compile(r"""'(?:[^']|'')*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_LIST = re.compile(r"\s*(\[|-\s)")
_COMMENT = re.compile(r"(?![\[{'\"])(.*\s)?#")
_PADDED_NUMBER = re.compile(r"0[0-9]{1,20}")


def set_layer(assignment: str) -> Layer:
    key, equals, text = assignment.partition("=")
    path = tuple(key.strip().removeprefix(f"{CLUSTER}.").split("."))
    where = f"--set {key[:60]}"
    if not equals or not all(path):
        raise InputError.at(where, "must be KEY=VALUE, like --set pools.main.count=2")
    if "[" in key:
        raise InputError.at(where, "takes dots and no brackets. Set a list whole, like --set 'ports=[80, 443]'")
    if len(path) > MAX_DEPTH:
        raise InputError.at(where, f"has more than {MAX_DEPTH} levels, and no setting does. Check the key.")
    # Python stands these in for bytes that it could not decode.
    if re.search(r"[\ud800-\udfff]", assignment):
        raise InputError.at(where, "is not text in this terminal's encoding. Use a UTF-8 locale.")
    path = _with_dotted_name(path)
    value = _value(path, text.lstrip() if key.endswith(" ") else text, where)
    return Layer("--set", nest(path, value), from_command_line=True)


def _with_dotted_name(path: tuple[str, ...]) -> tuple[str, ...]:
    """In a map of text, nothing lies below a name, so further dots are part of it."""
    for size in range(len(path)):
        if is_map(path[:size]) and takes_text(path[: size + 1]):
            return (*path[:size], ".".join(path[size:]))
    return path


def _value(path: KeyPath, text: str, where: str) -> object:
    if text in ("", "null"):
        return None
    if not takes_text(path):
        # Dashes may start a private key, which no syntax error must repeat.
        return text if text.startswith("---") or _COMMENT.match(text) else _from_yaml(path, text, where)
    may_be_list = is_list(path) and _LIST.match(text)
    if not (may_be_list or _QUOTED.fullmatch(text)):
        return text
    try:
        return _from_yaml(path, text, where)
    except InputError:
        # A pattern or a shell's test may start with a bracket, and goes on after the one that closes it.
        if may_be_list and not re.fullmatch(r"\[[^\]]*\].*[^\]\s]", text, re.DOTALL):
            raise
        return text


def _from_yaml(path: KeyPath, text: str, where: str) -> object:
    documents = read_text(text, where, pulumi_scalar)
    return _as_typed(documents[0].data, (), documents[0], path) if documents else None


def _as_typed(value: Any, at: KeyPath, document: Document, setting: KeyPath) -> object:
    if isinstance(value, dict):
        return {key: _as_typed(each, (*at, key), document, setting) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_typed(each, (*at, index), document, setting) for index, each in enumerate(value)]
    typed = document.written[at]
    if isinstance(value, str) or (value is not None and takes_text((*setting, *at))):
        return typed
    return int(typed) if _PADDED_NUMBER.fullmatch(typed) else value
