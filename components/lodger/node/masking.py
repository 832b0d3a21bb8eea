"""Cuts output into whole lines, and masks the secrets in them."""

import os
import re
from typing import Iterable, Set

MASK = b"***"
#: A longer line is cut into pieces, so that output without line ends cannot fill the memory.
LONGEST_LINE = 1 << 20
#: Shorter lines of a secret of several lines, like a lone brace, tell nothing and are everywhere.
_SHORTEST_PART = 4
#: The most bytes that any quoting makes of one.
_LONGEST_SPELLING = 5
_ESCAPES = {"'": (rb"'\''", b"'\"'\"'"), "\t": (rb"\t",), "\x1b": (rb"\E",)}


def _spellings(character: str) -> bytes:
    """A pattern for a character as it is, and as Bash, JSON or a URL would quote it."""
    plain = character.encode("utf-8", "surrogateescape")
    if plain.isalnum():
        return plain
    spellings = (
        *_ESCAPES.get(character, ()),
        b"".join(b"\\%03o" % byte for byte in plain),
        b"".join(b"%%%02X" % byte for byte in plain),
        b"\\u%04x" % ord(character),
        b"\\" + plain,
        plain,
    )
    return b"(?:" + b"|".join(map(re.escape, spellings)) + b")"


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        parts: Set[bytes] = set()
        for secret in secrets:
            lines = [line.strip() for line in os.fsencode(secret).strip().splitlines()]
            parts.update(line for line in lines if len(lines) == 1 or len(line) >= _SHORTEST_PART)
        self._longest = _LONGEST_SPELLING * max(map(len, parts), default=0)
        texts = (part.decode("utf-8", "surrogateescape") for part in sorted(parts, key=len, reverse=True))
        self._pattern = re.compile(b"|".join(b"".join(map(_spellings, text)) for text in texts) or rb"\A(?!)")

    def mask(self, lines: bytes) -> bytes:
        return self._pattern.sub(MASK, lines)

    def safe_cut(self, text: bytes) -> int:
        """A place near the end that is inside no secret, not even one that has yet to arrive in full."""
        cut = max(0, len(text) - self._longest - 256)
        return next((found.start() for found in self._pattern.finditer(text) if found.start() < cut < found.end()), cut)


class LineBuffer:
    """Holds output back until its line is whole. A carriage return ends a line too, so that progress bars show."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._pending, self._after_return = b"", False

    def feed(self, chunk: bytes) -> bytes:
        """The lines that are now whole, each with a line feed and not yet masked. An empty chunk is the end."""
        if not chunk:
            return self._pending and self._pending + b"\n"
        fresh = chunk[1:] if self._after_return and chunk.startswith(b"\n") else chunk
        self._after_return = chunk.endswith(b"\r")
        text = self._pending + fresh.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = text.rfind(b"\n") + 1
        lines, self._pending = text[:end], text[end:]
        if len(self._pending) > LONGEST_LINE:
            cut = self._masker.safe_cut(self._pending)
            lines, self._pending = lines + self._pending[:cut] + b"\n", self._pending[cut:]
        return lines
