"""Waits until what was written to a mount has arrived in its bucket."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Dict, List

from lodger.node.commands import Commands, StepError
from lodger.node.log import WARNING
from lodger.node.mounts import Mount

_TRIES = 4
#: rclone queues a file soon after it is closed. One that stays out of the queue for this many looks is still open.
_LOOKS_AT_AN_EMPTY_QUEUE = 10


def wait_for_uploads(mount: Mount, commands: Commands, since: float = 0) -> None:
    """Covers the files that were written by now, and after the time `since`."""
    # rclone's note on each file in its cache. It outlasts a crash of rclone, which the queue does not.
    notes = (file for file in (mount.folder / "cache" / "vfsMeta").rglob("*") if file.is_file())
    pending = [note for note in notes if _is_dirty(note, since)]
    if pending:
        commands.log.say(f"lodger: waiting for {_counted(pending)} to reach {mount.facts['url']}")
    tries_before: Dict[int, int] = {}
    empty_looks = 0
    while pending:
        answer = mount.control("vfs/queue")
        if answer is None:
            raise _failure(mount, commands, pending, "rclone has ended. The next run that mounts it uploads them")
        queue = answer["queue"] or []
        empty_looks = 0 if queue else empty_looks + 1
        if empty_looks > _LOOKS_AT_AN_EMPTY_QUEUE:
            message = f"a process still has {_counted(pending)} open in {mount.target}. A file is uploaded once closed."
            commands.log.say(message, WARNING)
            return
        for item in queue:
            tries_before.setdefault(item["id"], item["tries"])
        for item in [item for item in queue if item["tries"] and not item["uploading"]][:1]:
            if item["tries"] - tries_before[item["id"]] >= _TRIES:
                raise _failure(mount, commands, pending, "the log has the cause. rclone keeps trying")
            # Left alone, rclone would pause for up to five minutes.
            if item["expiry"] > 2:
                mount.control("vfs/queue-set-expiry", f"id={item['id']}", "expiry=2")
        commands.peers.wait(0.5)
        pending = [note for note in pending if _is_dirty(note)]


def _is_dirty(note: Path, since: float = 0) -> bool:
    with suppress(FileNotFoundError):
        try:
            return note.stat().st_mtime >= since and bool(json.loads(note.read_bytes())["Dirty"])
        except ValueError:  # It is being written.
            return True
    return False


def _counted(files: List[Path]) -> str:
    return "1 file" if len(files) == 1 else f"{len(files)} files"


def _failure(mount: Mount, commands: Commands, pending: List[Path], outlook: str) -> StepError:
    commands.log.write(mount.last_words())
    return StepError(
        f"{_counted(pending)} did not reach {mount.facts['url']}: {outlook}. "
        f"Until then, the only copy is in {mount.folder}/cache/vfs on the node."
    )
