"""A log of bounded size. It is kept in parts, each named after the offset at which it starts."""

import os
from contextlib import suppress
from pathlib import Path
from typing import List, Tuple

from lodger.node.masking import Masker

#: Each line starts with one of these and a space.
OUTPUT, STAGE, WARNING = "|", ">", "!"
PART_BYTES = 8 << 20
#: The first part, which shows how the job began, and the newest ones.
PARTS_KEPT = 8
_READ_BYTES = 1 << 20


def parts(folder: Path) -> List[Path]:
    return sorted(folder.glob("log.*"))


def _start(part: Path) -> int:
    return int(part.suffix[1:])


class Log:
    def __init__(self, folder: Path, masker: Masker) -> None:
        self._folder, self._masker = folder, masker
        self._part_start = self._part_size = 0

    def write(self, lines: bytes, kind: str = OUTPUT) -> None:
        """Takes whole lines, and masks them before they reach the disk."""
        if not lines:
            return
        tag = kind.encode() + b" "
        data = tag + self._masker.mask(lines[:-1]).replace(b"\n", b"\n" + tag) + b"\n"
        # A full disk costs lines, and not the job.
        with suppress(OSError):
            self._append(data)

    def say(self, text: str, kind: str = OUTPUT) -> None:
        self.write(text.encode("utf-8", "surrogateescape") + b"\n", kind)

    def _append(self, data: bytes) -> None:
        if self._part_size >= PART_BYTES:
            self._part_start, self._part_size = self._part_start + self._part_size, 0
            for part in parts(self._folder)[1 : 2 - PARTS_KEPT]:
                part.unlink()
        with (self._folder / f"log.{self._part_start:016d}").open("ab", buffering=0) as file:
            if file.write(data) == len(data):
                self._part_size += len(data)
            else:
                file.truncate(self._part_size)


def size(folder: Path) -> int:
    """Up to the last whole line, and with the parts that were dropped."""
    return sum(_start(part) + part.read_bytes().rfind(b"\n") + 1 for part in parts(folder)[-1:])


def read(folder: Path, offset: int) -> Tuple[int, bytes]:
    """Whole lines, and where they start: at `offset`, or later if the lines there were dropped."""
    for part in parts(folder):
        start = max(offset, _start(part))
        with suppress(FileNotFoundError), part.open("rb") as file:
            if start - _start(part) < os.fstat(file.fileno()).st_size:
                file.seek(start - _start(part))
                data = file.read(_READ_BYTES) + file.readline()
                return start, data[: data.rfind(b"\n") + 1]
    return offset, b""
