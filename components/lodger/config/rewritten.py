"""Finds the settings that reach Lodger as something else than was typed, most of them for lack of quotes."""

import re
from collections.abc import Iterator
from functools import reduce
from operator import getitem

from lodger.config.yaml_reader import Document
from lodger.errors import Problem
from lodger.spec.layers import KeyPath, dotted
from lodger.spec.setting_types import takes_text

_PADDED_NUMBER = re.compile(r"0[0-9]+")


def rewritten(document: Document, under: KeyPath, reader: str) -> Iterator[Problem]:
    """`under` is where the document has the cluster's settings. These only warn, since stacks are up with them."""

    def problem(path: KeyPath, what: str, typed: str, read: object) -> Problem:
        return Problem(
            f"{dotted(path[len(under) :])} ({document.place(path)})",
            f'{reader} reads {what}{typed} as {read}. Put it in quotes: "{typed}". '
            f'To keep a running stack unchanged, write "{read}".',
        )

    for path, typed in document.written_keys.items():
        if path[: len(under)] == under:
            yield problem(path, "the key ", typed, path[-1])
    for path, typed in document.written.items():
        if path[: len(under)] != under or path == under:
            continue
        value = reduce(getitem, path, document.data)
        if _has_changed(value, typed, path[len(under) :]):
            yield problem(path, "", typed, value)


def badly_started(document: Document, under: KeyPath) -> Iterator[Problem]:
    """Pulumi passes a stack file through a YAML writer that gets these wrong, with quotes or without."""
    for path, text in document.written.items():
        if path[: len(under)] != under or path == under or "\n" not in text:
            continue
        lost = "" if path[-1] in ("run", "setup") else "\n\u2028\u2029"  # No script misses its first blank line.
        if text[0] in "\t" + lost:
            yield Problem(
                f"{dotted(path[len(under) :])} ({document.place(path)})",
                "has several lines and starts with white space, which Pulumi drops or refuses. Start it with a word.",
            )


def _has_changed(value: object, typed: str, setting: KeyPath) -> bool:
    """Validation refuses a fraction or a truth value in the place of text, with the same advice."""
    if type(value) is int and not takes_text(setting):
        return bool(_PADDED_NUMBER.fullmatch(typed)) and str(value) != (typed.lstrip("0") or "0")
    return type(value) in (int, str) and str(value) != typed
