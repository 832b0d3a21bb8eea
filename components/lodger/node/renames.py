"""Moves a folder's files so that a power cut never splits them between its old name and its new one.

A bucket has no rename. All files are copied before any is deleted, and a note in the bucket lets the next mount, on
any node, finish what was begun.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List

from lodger.node.delivery import ask, demand

NOTES = ".lodger-renames"
#: The mount does not show the notes.
OPTION = f"--exclude=/{NOTES}/**"
_AT_ONCE = 16
_SECONDS_TO_TIDY = 60


@contextmanager
def move_files(folder: Path, bucket_path: str, old: str, new: str) -> Iterator[None]:
    """`folder` is the mount's own. The empty folders are left for rclone's rename, which the caller then makes."""
    remote, note = _Remote(folder, bucket_path), os.urandom(8).hex()
    # rclone cannot rename a folder of which nothing is left.
    demand(folder, "operations/mkdir", fs=remote.files, remote=old)
    files = remote.versions_in(old)
    remote.write_note(note, {"old": old, "new": new, "files": files})
    remote.move(old, new, list(files))
    yield
    remote.delete_note(note)


def finish_interrupted(folder: Path, bucket_path: str) -> None:
    """Other nodes may be doing the same, and a file that was written since the note is not the note's."""
    remote = _Remote(folder, bucket_path)
    for note in remote.versions_in(NOTES, remote.notes):
        with suppress(FileNotFoundError):
            rename = remote.read_note(note)
            old, noted = rename["old"], rename["files"]
            unchanged = [name for name, now in remote.versions_in(old).items() if now == noted.get(name)]
            remote.move(old, rename["new"], unchanged)
            # The marker of an empty folder would pass for a checkpoint.
            ask(folder, "operations/rmdirs", _SECONDS_TO_TIDY, fs=remote.files, remote=old)
            remote.delete_note(note)
        demand(folder, "vfs/forget")


class _Remote:
    def __init__(self, folder: Path, bucket_path: str) -> None:
        # The second makes no marker objects, so the notes' folder goes with the last note.
        self._folder, self.files, self.notes = folder, f"mounted:{bucket_path}", f"bucket:{bucket_path}"

    def versions_in(self, path: str, fs: str = "") -> Dict[str, List[Any]]:
        """Returns the size and time of each file."""
        options = {"opt": {"recurse": True, "filesOnly": True, "noMimeType": True}, "_filter": {"ExcludeRule": []}}
        with suppress(FileNotFoundError):
            found = demand(self._folder, "operations/list", None, fs=fs or self.files, remote=path, **options)
            return {each["Path"][len(path) + 1 :]: [each["Size"], each["ModTime"]] for each in found["list"]}
        return {}

    def move(self, old: str, new: str, names: List[str]) -> None:
        _for_each(names, lambda name: self._copy(self.files, f"{old}/{name}", self.files, f"{new}/{name}"))
        _for_each(names, lambda name: self._delete(self.files, f"{old}/{name}"))

    def write_note(self, note: str, rename: Dict[str, Any]) -> None:
        (self._folder / note).write_text(json.dumps(rename))
        try:
            self._copy(str(self._folder), note, self.notes, f"{NOTES}/{note}")
        finally:
            (self._folder / note).unlink()

    def read_note(self, note: str) -> Any:
        file = self._folder / os.urandom(8).hex()
        self._copy(self.notes, f"{NOTES}/{note}", str(self._folder), file.name)
        try:
            return json.loads(file.read_text())
        finally:
            file.unlink()

    def delete_note(self, note: str) -> None:
        _for_each([note], lambda name: self._delete(self.notes, f"{NOTES}/{name}"))

    def _copy(self, source_fs: str, source: str, target_fs: str, target: str) -> None:
        places = {"srcFs": source_fs, "srcRemote": source, "dstFs": target_fs, "dstRemote": target}
        demand(self._folder, "operations/copyfile", None, _config={"NoCheckDest": True}, **places)

    def _delete(self, fs: str, path: str) -> None:
        demand(self._folder, "operations/deletefile", fs=fs, remote=path)


def _for_each(names: List[str], action: Callable[[str], None]) -> None:
    def attempt(name: str) -> None:
        # Another node may get there first, also in the middle of the first try.
        with suppress(FileNotFoundError):
            try:
                action(name)
            except OSError:
                action(name)

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(attempt, names))
