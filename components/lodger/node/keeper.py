"""The process that runs a mount's rclone. It masks rclone's log, and finishes the renames that rclone leaves undone.

To rename a folder, rclone lists its objects, moves them, and only then renames the files in its cache. An upload that
ends in between stays under the old name, and nothing reports it. Trainers rename a folder at every checkpoint.
"""

import json
import os
import queue
import re
import subprocess
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Dict, List, Optional, Tuple, cast

from lodger.node import rclone
from lodger.node.commands import start
from lodger.node.log import Log
from lodger.node.masking import Masker

#: Relative, since the path of a socket may have only 108 bytes.
SOCKET = "control"
OPTIONS = ("--rc", "--rc-no-auth", f"--rc-addr=unix://{SOCKET}", "--use-json-log", "--log-level=INFO", "--stats=0")
#: A file for each object that is still under its old name. It is empty unless the move has failed.
MOVES = "moves"
_RENAMED = re.compile(r'vfs cache: renamed in cache to "(.*)"')
_UPLOADS_REMEMBERED = 100_000
_TRIES = 5


def control(folder: Path, *arguments: str) -> Any:
    """The answer of the mount's rclone, or None if it gave none."""
    command = [rclone.program(), "rc", "--config=/dev/null", f"--unix-socket={SOCKET}", *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return None if done.returncode else json.loads(done.stdout)


class StrandedUploads:
    """Tells from rclone's log which objects a rename has missed."""

    def __init__(self) -> None:
        self._uploaded: Dict[str, None] = OrderedDict()

    def see(self, name: str, message: str) -> Optional[str]:
        """The name that the object should have, if this message shows that it was missed."""
        if message.startswith("vfs cache: upload succeeded"):
            self._uploaded[name] = None
            if len(self._uploaded) > _UPLOADS_REMEMBERED:
                del self._uploaded[next(iter(self._uploaded))]
        renamed = _RENAMED.fullmatch(message)
        if name in self._uploaded and (renamed or message.startswith(("Deleted", "Moved"))):
            del self._uploaded[name]
            # Go's quoting, whose escapes are also Python's.
            return renamed and renamed.group(1).encode("latin-1", "backslashreplace").decode("unicode_escape")
        return None


def keep(folder: Path, command: List[str], config: int, remote: str, masker: Masker) -> None:
    os.chdir(folder)
    process, log, stranded = start(command, [config]), Log(folder, masker), StrandedUploads()
    moves: queue.Queue[Tuple[Path, str, str]] = queue.Queue()
    # rclone answers no request while its log is not being read.
    threading.Thread(target=_move_all, args=(folder, remote, moves), daemon=True).start()
    for line in cast(IO[bytes], process.stdout):
        try:
            entry = json.loads(line.decode("utf-8", "replace"))
            name, message, level = entry.get("object", ""), entry["msg"], entry["level"]
        except (ValueError, AttributeError, KeyError):
            name, message, level = "", line.decode("utf-8", "replace"), "error"
        new_name = stranded.see(name, message)
        if new_name:
            marker = folder / MOVES / os.urandom(8).hex()
            # On a full disk, the job's own writes fail too.
            with suppress(OSError):
                marker.touch()
                moves.put((marker, name, new_name))
        if level != "info":
            log.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} rclone: {name and name + ': '}{message.strip()}")
    process.wait()


def _move_all(folder: Path, remote: str, moves: "queue.Queue[Tuple[Path, str, str]]") -> None:
    while True:
        marker, old, new = moves.get()
        move = json.dumps({"srcFs": remote, "srcRemote": old, "dstFs": remote, "dstRemote": new})
        look = json.dumps({"fs": remote, "remote": old, "opt": {"filesOnly": True}})
        for attempt in range(_TRIES):
            time.sleep(attempt)
            is_moved = control(folder, "operations/movefile", f"--json={move}") is not None
            if is_moved or control(folder, "operations/stat", f"--json={look}") == {"item": None}:
                control(folder, "vfs/forget")
                marker.unlink()
                break
        else:
            marker.write_bytes(f"{new} is still in the bucket as {old}".encode())
