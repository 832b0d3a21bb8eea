"""Hurries what was written to a mount into its bucket, and tells what has not arrived."""

import http.client
import json
import os
import socket
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from lodger.node.background import is_alive
from lodger.node.cache import name_of, pending_in

_TRIES = 4
#: rclone queues a file soon after it is closed. One that stays out of the queue for this long is still open.
_SECONDS_OUTSIDE_THE_QUEUE = 5
_SECONDS_TO_ANSWER = 2
_SECONDS_OF_SILENCE = 60
#: A push stays short however long the queue is.
_HURRIED_AT_ONCE = 32


class Backlog(NamedTuple):
    files: List[str]
    #: Why waiting cannot help.
    obstacle: Optional[str] = None


class Delivery:
    """Root uses it too, so it runs no program from the user's folder."""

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
        answer, waited = self._ask("vfs/queue"), time.monotonic() - self._moved_at
        if answer is None:
            return Backlog(files, "rclone does not answer" if waited > _SECONDS_OF_SILENCE else None)
        if answer["queue"] or not all(moves.values()):
            self._moved_at = time.monotonic()
            return Backlog(files, self._hurry(answer["queue"] or []))
        if waited < _SECONDS_OUTSIDE_THE_QUEUE:
            return Backlog(files)
        return Backlog(files, next(iter(moves.values()), "a process has it open"))

    def _hurry(self, queue: List[Dict[str, Any]]) -> Optional[str]:
        for item in [each for each in queue if each["expiry"] > 1 and not each["uploading"]][:_HURRIED_AT_ONCE]:
            # Left alone, rclone would pause for up to five minutes after a failure.
            self._ask("vfs/queue-set-expiry", id=item["id"], expiry=1 if item["tries"] else 0)
        tries = [each["tries"] - self._tries_before.setdefault(each["id"], each["tries"]) for each in queue]
        return "the bucket refuses it, or cannot be reached" if tries and min(tries) >= _TRIES else None

    def _moves(self) -> Dict[str, str]:
        """The renames that the keeper has yet to finish, each with its failure if it has given up."""
        found = {}
        for marker in self._folder.glob("moves/*"):
            with suppress(FileNotFoundError):
                found[f"a renamed file ({marker.name})"] = os.fsdecode(marker.read_bytes())
        return found

    def _ask(self, request: str, **arguments: Any) -> Any:
        with suppress(OSError, ValueError, http.client.HTTPException):
            folder = os.open(self._folder, os.O_PATH)
            try:
                with closing(http.client.HTTPConnection("rclone")) as connection:
                    connection.sock = socket.socket(socket.AF_UNIX)
                    connection.sock.settimeout(_SECONDS_TO_ANSWER)
                    # The path of a socket may have only 108 bytes.
                    connection.sock.connect(f"/proc/self/fd/{folder}/control")
                    connection.request(
                        "POST", f"/{request}", json.dumps(arguments), {"Content-Type": "application/json"}
                    )
                    answer = connection.getresponse()
                    return json.loads(answer.read()) if answer.status == 200 else None
            finally:
                os.close(folder)
        return None
