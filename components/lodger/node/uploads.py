"""Waits until what was written to a mount has arrived in its bucket."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Dict, List

from lodger.node.cache import is_pending, name_of, pending_in
from lodger.node.commands import Commands, StepError
from lodger.node.keeper import MOVES
from lodger.node.mounts import Mount

_TRIES = 4
#: rclone queues a file soon after it is closed. One that stays out of the queue for this many looks is still open.
_LOOKS_AT_AN_EMPTY_QUEUE = 10
_NAMES_SHOWN = 3


def wait_for_uploads(mount: Mount, commands: Commands, since: float = 0) -> List[Path]:
    """Covers the files that were written after the time `since`. Returns those that a process still has open."""
    pending = pending_in(mount.folder, since)
    if pending:
        commands.log.say(f"lodger: waiting for the upload of {listed(mount, pending)}")
    tries_before: Dict[int, int] = {}
    empty_looks = 0
    while pending and empty_looks < _LOOKS_AT_AN_EMPTY_QUEUE:
        answer = mount.control("vfs/queue")
        if answer is None:
            raise _failure(mount, commands, pending, "rclone has ended")
        queue = answer["queue"] or []
        empty_looks = 0 if queue else empty_looks + 1
        for item in queue:
            tries_before.setdefault(item["id"], item["tries"])
        for item in [item for item in queue if item["tries"] and not item["uploading"]][:1]:
            if item["tries"] - tries_before[item["id"]] >= _TRIES:
                raise _failure(mount, commands, pending, "the log has the cause, and rclone keeps trying")
            # Left alone, rclone would pause for up to five minutes.
            if item["expiry"] > 2:
                mount.control("vfs/queue-set-expiry", f"id={item['id']}", "expiry=2")
        commands.peers.wait(0.5)
        pending = [note for note in pending if is_pending(note)]
    _wait_for_moves(mount, commands)
    return pending


def _wait_for_moves(mount: Mount, commands: Commands) -> None:
    """Those that finish a rename."""
    # The call also gives the keeper time to read what rclone has just logged.
    while mount.control("rc/noop") is not None:
        moves: Dict[Path, str] = {}
        for marker in (mount.folder / MOVES).iterdir():
            with suppress(FileNotFoundError):
                moves[marker] = os.fsdecode(marker.read_bytes())
        if all(moves.values()):
            for marker in moves:
                marker.unlink()
            if moves:
                raise StepError(f"a rename in {mount.facts['url']} was not finished: {'; '.join(moves.values())}")
            return
        commands.peers.wait(0.2)


def listed(mount: Mount, notes: List[Path]) -> str:
    names = ", ".join(str(name_of(note, mount.folder)) for note in notes[:_NAMES_SHOWN])
    return names + (f" and {len(notes) - _NAMES_SHOWN} more" if len(notes) > _NAMES_SHOWN else "")


def _failure(mount: Mount, commands: Commands, pending: List[Path], cause: str) -> StepError:
    commands.log.write(mount.last_words())
    return StepError(
        f"{listed(mount, pending)} did not reach {mount.facts['url']}: {cause}. "
        f"The only copy is in {mount.folder}/cache/vfs on the node."
    )
