"""Tells a private SSH key by its content, so that it is found under any name, and whichever stack it opens."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LARGEST_KEY = 32 << 10
_HEADER = re.compile(rb"-----BEGIN ([A-Z ]*)PRIVATE KEY-----|PuTTY-User-Key-File-")


def private_keys(folder: Path, names: Iterable[str], login_key: str | None) -> tuple[str, ...]:
    """The PEM formats also serve TLS, so such a key counts only if it is `login_key` or lies in a .ssh folder."""
    own = _start_of(Path(login_key)) if login_key else b""

    def is_key(file: Path) -> bool:
        content = _start_of(file)
        header = _HEADER.match(content)
        if header and (header[1] in (None, b"OPENSSH ") or ".ssh" in file.parts):
            return True
        # ssh also takes the public half of a key that an agent holds.
        return content == own and b"PRIVATE KEY" in content

    return tuple(name for name in names if is_key(folder / name))


def _start_of(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(_LARGEST_KEY).strip()
    return b""
