"""Lets a file from the command line name a key that this computer lacks, as other people's files do."""

import os
import re
from dataclasses import replace

from lodger.config.formats.draft import FileLayer
from lodger.spec.keys import KEY_PATH
from lodger.spec.layers import merge, value_at

_PATH = re.compile(r"~[^\n]*|[^\n]*\.pub")
_KEY_TEXT = re.compile(r"\S+\s+AAAA")


def without_missing_keys(layer: FileLayer) -> FileLayer:
    written = value_at(layer.data, KEY_PATH)
    entries = written if isinstance(written, list) else [written]
    missing = [entry for entry in entries if _is_missing_file(entry)]
    if not layer.from_command_line or not missing:
        return layer
    kept = [entry for entry in entries if entry not in missing]
    # The private key goes too, or it would be tried with the public half of another.
    unset = {"public_key": kept} if kept else {"public_key": None, "private_key": None}
    note = f"ssh.public_key ({layer.place(KEY_PATH)}): not used, because {' and '.join(missing)} does not exist."
    data = {**layer.data, "ssh": merge(layer.data["ssh"], unset)}
    return replace(layer, data=data, notes=[*layer.notes, note])


def _is_missing_file(entry: object) -> bool:
    if not isinstance(entry, str) or not _PATH.fullmatch(entry) or _KEY_TEXT.match(entry):
        return False
    # Unlike pathlib's, these never raise, whatever the name.
    return not entry.isprintable() or not os.path.exists(os.path.expanduser(entry))  # noqa: PTH110, PTH111
