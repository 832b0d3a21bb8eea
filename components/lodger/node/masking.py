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
_LONGEST_SPELLING = 10
#: An escape that is quoted once more, as with JSON in JSON or a URL in a URL, has a longer start.
_BACKSLASH, _PERCENT = rb"\\{1,3}", rb"%(?:25)?"
_LETTERS = {"\a": b"a", "\b": b"b", "\t": b"t", "\v": b"v", "\f": b"f", "\x1b": b"[Ee]"}
_OWN_SPELLINGS = {
    "'": (rb"'\''", b"'\"'\"'", b"''", b"&apos;"),
    '"': (b'""', b"&quot;"),
    " ": (b"%2B", b"+"),
    "&": (b"&amp;",),
    "<": (b"&lt;",),
    ">": (b"&gt;",),
}


def _spellings(character: str) -> bytes:
    """A pattern for a character as it is, and as Bash, Python, JSON, HTML or a URL would escape it."""
    plain, number = character.encode("utf-8", "surrogateescape"), ord(character)
    if plain.isalnum():
        return plain
    utf16 = character.encode("utf-16-be", "surrogatepass")
    numeric = (
        b"".join(_PERCENT + b"%02x" % byte for byte in plain),
        b"".join(_BACKSLASH + b"%03o" % byte for byte in plain),
        b"".join(_BACKSLASH + b"x%02x" % byte for byte in plain),
        b"".join(_BACKSLASH + b"u%02x%02x" % unit for unit in zip(utf16[::2], utf16[1::2])),
        _BACKSLASH + b"(?:x%02x|U%08x)" % (number, number),
        b"&#0?%d;|&#x%x;" % (number, number),
    )
    spellings = (
        b"(?i:" + b"|".join(numeric) + b")",
        *map(re.escape, _OWN_SPELLINGS.get(character, ())),
        *([_BACKSLASH + _LETTERS[character]] if character in _LETTERS else []),
        _BACKSLASH + re.escape(plain),
        re.escape(plain),
    )
    return b"(?:" + b"|".join(spellings) + b")"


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
