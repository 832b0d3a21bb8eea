"""Spots credentials that init carries from a private file into a stack file, which people commit."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lodger.spec.layers import KeyPath, dotted
from lodger.task.variables import CREDENTIAL_NAME

#: Such a name set to a long word, which is no variable, path or placeholder. Or a password in a URL.
_CREDENTIAL = re.compile(rf"""{CREDENTIAL_NAME}[= ]["']?\w[\w+/=.-]{{7,}}|://[^\s/:@]+:[^\s/@$]+@""", re.IGNORECASE)


def credential_warnings(cluster: Mapping[str, Any], file_name: str) -> list[str]:
    places = dict.fromkeys(dotted(path) for path, text in _texts(cluster, ()) if _CREDENTIAL.search(text))
    return [
        f"{place} looks like it holds a credential, and is now in {file_name} as plain text. Before you commit the "
        "file, take the value out, list a name for it under task.secrets, and export that before lodger run."
        for place in places
    ]


def _texts(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, str) and "task" in path:
        yield path, f"{path[-1]}={value}"
