"""What a copy must leave alone on a node.

A link that a copy made is the next copy's to change, and any other link is the node's own. A record tells them apart.
"""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Dict, Set

from lodger.node.background import home

FOLDER, LINK, FILE, MOUNT = "folder", "link", "file", "mount"
_RECORD = "copied-links.json"


def in_the_way(target: str, kinds: Dict[str, str], links: Dict[str, str], mounted: Set[str]) -> Dict[str, str]:
    """What a copy would delete or write through, with its kind. `kinds` lists each folder before its content."""
    found: Dict[str, str] = {}
    entered, folder, copied = {""}, Path(target).expanduser(), _copied_links()
    for name, kind in kinds.items():
        with suppress(OSError):
            if name.rpartition("/")[0] in entered:
                path = folder / name
                mode = path.lstat().st_mode
                own = FOLDER if stat.S_ISDIR(mode) else LINK if stat.S_ISLNK(mode) else FILE
                if own == FOLDER and mounted and os.path.realpath(path) in mounted:
                    found[name] = MOUNT
                elif own == LINK:
                    if os.readlink(str(path)) not in (links.get(name), copied.get(str(path))):
                        found[name] = LINK
                elif own != kind:
                    found[name] = own
                elif own == FOLDER:
                    entered.add(name)
    return found


def note_links(target: str, links: Dict[str, str]) -> None:
    """Records those of `links` that a copy has just made."""
    folder, before = Path(target).expanduser(), _copied_links()
    known = {**before, **{str(folder / name): to for name, to in links.items()}}
    present = {path: to for path, to in known.items() if Path(path).is_symlink() and os.readlink(path) == to}
    # Without the record, as on a full disk, a link only passes for the node's own.
    with suppress(OSError):
        if present != before:
            home().mkdir(exist_ok=True)
            draft = home() / f"{_RECORD}.{os.getpid()}"
            draft.write_text(json.dumps(present))
            draft.replace(home() / _RECORD)


def _copied_links() -> Dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads((home() / _RECORD).read_text()))
    return {}
