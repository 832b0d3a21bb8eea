"""Holds a job until what it wrote to a mount has arrived in the bucket."""

from pathlib import Path
from typing import List

from lodger.node.cache import is_pending, name_of, pending_in
from lodger.node.commands import Commands, StepError
from lodger.node.delivery import STILL_OPEN, Delivery
from lodger.node.mounts import Mount

_NAMES_SHOWN = 3


def wait_for_uploads(mount: Mount, commands: Commands, since: float = 0) -> List[Path]:
    """Covers the files that were written after the time `since`. Returns those that a process still has open."""
    pending, delivery = pending_in(mount.folder, since), Delivery(mount.folder)
    if pending:
        commands.log.say(f"lodger: waiting for the upload of {listed(mount, pending)}")
    while pending:
        obstacle = delivery.push().obstacle
        if obstacle == STILL_OPEN:
            break
        if obstacle:
            commands.log.write(mount.last_words())
            raise StepError(
                f"{listed(mount, pending)} did not reach {mount.facts['url']}: {obstacle}. "
                f"The only copy is in {mount.folder}/cache/vfs on the node."
            )
        commands.peers.wait(0.2)
        pending = [note for note in pending if is_pending(note)]
    return pending


def listed(mount: Mount, notes: List[Path]) -> str:
    names = ", ".join(str(name_of(note, mount.folder)) for note in notes[:_NAMES_SHOWN])
    return names + (f" and {len(notes) - _NAMES_SHOWN} more" if len(notes) > _NAMES_SHOWN else "")
