"""What rclone has written to a mount's cache and not yet uploaded."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import List, Optional

from lodger.node.background import home


def pending_in(folder: Path, since: float = 0) -> List[Path]:
    """rclone's note on each such file. The notes also cover files that are still open, which its queue does not."""
    notes = (file for file in (folder / "cache" / "vfsMeta").rglob("*") if file.is_file())
    return [note for note in notes if is_pending(note, since)]


def is_pending(note: Path, since: float = 0) -> bool:
    with suppress(FileNotFoundError):
        try:
            return note.stat().st_mtime >= since and bool(json.loads(note.read_bytes())["Dirty"])
        except ValueError:  # It is being written.
            return True
    return False


def name_of(note: Path, folder: Path) -> Path:
    """The file's bucket, and its path there."""
    return note.relative_to(folder / "cache" / "vfsMeta" / "mounted")


def set_aside(folder: Path) -> Optional[Path]:
    """Empties the cache of an rclone that was cut short. Returns where the files that had not arrived are now.

    rclone would upload them, though one may be half written, or older than what the bucket holds by now.
    """
    kept, pending = home() / "recovered" / f"{time.strftime('%Y%m%d-%H%M%S')}-{folder.name}", pending_in(folder)
    for name in (name_of(note, folder) for note in pending):
        with suppress(FileNotFoundError):
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "cache" / "vfs" / "mounted" / name).rename(kept / name)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / "cache")
    return kept if pending else None
