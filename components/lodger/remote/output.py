"""Turns a node's output into whole lines, with secrets masked."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import IO

MASK = b"***"
#: A longer line is cut into pieces, so that output without line ends cannot fill the memory.
LONGEST_LINE = 1 << 20
#: Shorter lines of a secret of several lines, like a lone brace, tell nothing and are everywhere.
_SHORTEST_PART = 4


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        parts: set[bytes] = set()
        for secret in secrets:
            lines = [line.strip() for line in os.fsencode(secret).strip().splitlines()]
            parts.update(line for line in lines if len(lines) == 1 or len(line) >= _SHORTEST_PART)
        # The way in which `set -x` prints a quote.
        parts |= {part.replace(b"'", b"'\\''") for part in parts}
        self._longest = max(map(len, parts), default=0)
        self._pattern = re.compile(b"|".join(map(re.escape, sorted(parts, key=len, reverse=True))) or b"(?!)")

    def mask(self, line: bytes) -> str:
        return self._pattern.sub(MASK, line).decode(errors="replace")

    def safe_cut(self, text: bytes) -> int:
        """A place near the end that is inside no secret, not even one that has yet to arrive in full."""
        cut = max(0, len(text) - self._longest - 256)
        return next((found.start() for found in self._pattern.finditer(text) if found.start() < cut < found.end()), cut)


def lines_of(stream: IO[bytes], masker: Masker) -> Iterator[bytes]:
    """Lines as they come, each fit to be masked alone. A carriage return ends one too, so that progress bars show."""
    pending, after_return = b"", False
    while chunk := stream.read(65536):
        pending += chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        *lines, pending = re.split(rb"\r\n|\r|\n", pending)
        yield from lines
        if len(pending) > LONGEST_LINE:
            cut = masker.safe_cut(pending)
            yield pending[:cut]
            pending = pending[cut:]
    if pending:
        yield pending
