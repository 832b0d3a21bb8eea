"""Hurries what was written to a mount into its bucket, and tells what has not arrived."""

import http.client
import json
import os
import shutil
import socket
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from lodger.node.background import home, is_alive, open_folder

STILL_OPEN = "a process has it open"
_TRIES = 4
#: rclone queues a file soon after it is closed. One that stays out of the queue for this long is still open.
_SECONDS_OUTSIDE_THE_QUEUE = 5
_SECONDS_TO_ANSWER = 2
_SECONDS_OF_SILENCE = 60
#: A program's close() sits out a failure of the storage service for this long.
_SECONDS_OF_OUTAGE = 300
#: A push stays short however long the queue is.
_HURRIED_AT_ONCE = 32
#: This is an entry of rclone's queue.
Upload = Dict[str, Any]


def pending_in(folder: Path, since: float = 0) -> List[Path]:
    """Returns rclone's note on each file to upload. Unlike its queue, the notes cover files that are still open."""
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
    """Returns the file's bucket, and its path there."""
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


class Backlog(NamedTuple):
    files: List[str]
    #: If set, this says why waiting cannot help.
    obstacle: Optional[str] = None


class Delivery:
    """Hurries one mount's uploads. Root uses it too, so it runs no program from the user's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tries_before: Dict[int, int] = {}
        self._moved_at = time.monotonic()

    def push(self) -> Backlog:
        moves = self._moves()
        files = [*(str(name_of(note, self._folder)) for note in pending_in(self._folder)), *moves]
        if not files:
            self._moved_at = time.monotonic()
            return Backlog([])
        if not is_alive(self._folder):
            return Backlog(files, "rclone has ended")
        answer, waited = ask(self._folder, "vfs/queue"), time.monotonic() - self._moved_at
        if answer is None:
            return Backlog(files, "rclone does not answer" if waited > _SECONDS_OF_SILENCE else None)
        if answer["queue"] or not all(moves.values()):
            self._moved_at = time.monotonic()
            return Backlog(files, self._hurry(answer["queue"] or []))
        if waited < _SECONDS_OUTSIDE_THE_QUEUE:
            return Backlog(files)
        return Backlog(files, next(iter(moves.values()), STILL_OPEN))

    def _hurry(self, queue: List[Upload]) -> Optional[str]:
        _hurry(self._folder, queue)
        tries = [each["tries"] - self._tries_before.setdefault(each["id"], each["tries"]) for each in queue]
        return "the bucket refuses it, or cannot be reached" if tries and min(tries) >= _TRIES else None

    def _moves(self) -> Dict[str, str]:
        """Returns the renames that a mount of an earlier release has yet to finish, each with its failure if any."""
        found = {}
        for marker in self._folder.glob("moves/*"):
            with suppress(FileNotFoundError):
                found[f"a renamed file ({marker.name})"] = os.fsdecode(marker.read_bytes())
        return found


def ask(folder: Path, request: str, seconds: float = _SECONDS_TO_ANSWER, **arguments: Any) -> Any:
    """Returns the answer of the mount's rclone, or None if it gave none."""
    with suppress(OSError):
        return demand(folder, request, seconds, **arguments)
    return None


def demand(folder: Path, request: str, seconds: Optional[float] = None, **arguments: Any) -> Any:
    """Raises a `FileNotFoundError` if the bucket lacks what the request names, and any other failure as `OSError`."""
    # The client's text arrives as escaped bytes, which must reach rclone as they were sent.
    body = json.dumps(arguments, ensure_ascii=False).encode("utf-8", "surrogateescape")
    try:
        with open_folder(folder) as descriptor, closing(http.client.HTTPConnection("rclone")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(seconds)
            # The path of a socket may have only 108 bytes.
            connection.sock.connect(f"/proc/self/fd/{descriptor}/control")
            connection.request("POST", f"/{request}", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = json.loads(response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OSError(f"rclone does not answer: {error}") from None
    if response.status != 200:
        raise (FileNotFoundError if response.status == 404 else OSError)(answer.get("error"))
    return answer


def await_uploads(folder: Path, is_wanted: Callable[[Upload], bool], is_pointless: Callable[[], bool]) -> None:
    """Starts the wanted ones of the queued uploads now. Raises an `OSError` if one keeps failing."""
    waiting = [each for each in queue_of(folder) if is_wanted(each)]
    tries_before, pause = {each["id"]: each["tries"] for each in waiting}, 0.005
    deadline = time.monotonic() + _SECONDS_OF_OUTAGE
    while waiting:
        for each in waiting:
            failures = each["tries"] - each["uploading"] - tries_before[each["id"]]
            if (failures >= _TRIES and time.monotonic() > deadline) or is_pointless():
                raise OSError(f"{each['name']} has not reached the bucket")
        _hurry(folder, waiting)
        time.sleep(pause)
        waiting, pause = [each for each in queue_of(folder) if each["id"] in tries_before], min(1.3 * pause, 0.5)


def queue_of(folder: Path) -> List[Upload]:
    return list(demand(folder, "vfs/queue")["queue"] or [])


def _hurry(folder: Path, queue: List[Upload]) -> None:
    for item in [each for each in queue if each["expiry"] > 1 and not each["uploading"]][:_HURRIED_AT_ONCE]:
        # Left alone, rclone would pause for up to five minutes after a failure.
        ask(folder, "vfs/queue-set-expiry", id=item["id"], expiry=1 if item["tries"] else 0)
