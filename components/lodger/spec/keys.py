"""Reads the SSH public keys that a setting gives, as text or as files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from lodger.spec.findings import Findings
from lodger.spec.key_formats import KEY_START, SEVERAL_ON_A_LINE, TypeCheck, is_private, parse_keys
from lodger.spec.layers import KeyPath, layer_of
from lodger.spec.limits import is_refused
from lodger.spec.models import EXTRA_KEYS, PUBLIC_KEYS
from lodger.spec.paths import link_problem, project_file
from lodger.system.text import decode

KEY_PATH = ("ssh", "public_key")
EXTRA_KEYS_PATH = ("ssh", "extra_keys")
_TEXT_START = re.compile(r"(ssh-|ecdsa-|sk-)\S+\s+\S|----")
_MAX_FILE_BYTES = 64 * 1024
_TOO_LARGE = f"is a file of more than {_MAX_FILE_BYTES // 1024} KiB, the most that Lodger reads. Split it into several."
#: Nodes that are up have only the keys that were read then, and more keys here would replace them.
_TO_KEEP_NODES = {
    SEVERAL_ON_A_LINE: " To keep any nodes that are up, leave the first key here and move the rest to ssh.extra_keys.",
    _TOO_LARGE: " To keep any nodes that are up, keep only that much here, and move the rest to ssh.extra_keys.",
}


def public_keys(
    entries: Sequence[str], path: KeyPath, root: Path, check_type: TypeCheck | None, findings: Findings
) -> tuple[str, ...]:
    """Each key as "type base64", sorted: a new comment or order must not replace a node."""
    keys: set[str] = set()
    layer = layer_of(findings.layers, path)
    for index, entry in enumerate(entries):
        place = (*path, index) if len(entries) > 1 else path
        try:
            text = _text_of(entry.strip(), root, any_path=bool(layer and layer.from_command_line))
            keys.update(parse_keys(text, check_type))
        except ValueError as error:
            more = _TO_KEEP_NODES.get(str(error), "") if path == KEY_PATH else ""
            findings.unreadable(place, f"{error}{more}")
    # One entry may be a file of many keys.
    if is_refused(EXTRA_KEYS if path == EXTRA_KEYS_PATH else PUBLIC_KEYS, len(keys), None, path, findings):
        return ()
    return tuple(sorted(keys))


def read_key_file(path: Path) -> str:
    with path.open("rb") as file:
        raw = file.read(_MAX_FILE_BYTES + 1)
    if len(raw) > _MAX_FILE_BYTES:
        raise ValueError(_TOO_LARGE)
    # Only a key's comment can hold more than ASCII, and it is not used.
    return decode(raw, errors="replace")


def _text_of(entry: str, root: Path, *, any_path: bool) -> str:
    if not entry or _TEXT_START.match(entry) or "\n" in entry or KEY_START.search(entry) or is_private(entry):
        # A path that YAML has folded onto a key's line would pass for its comment.
        if any(word.endswith(".pub") and os.path.isfile(root / word) for word in entry.split()[2:]):  # noqa: PTH113
            raise ValueError(SEVERAL_ON_A_LINE)
        return entry
    if len(entry) > 60 and re.fullmatch(r"[A-Za-z0-9+/=]+", entry) and entry.count("/") < len(entry) / 12:
        raise ValueError("is neither a path nor a whole public key, which starts like 'ssh-ed25519 AAAA'.")
    if any_path:
        path = Path(os.path.expanduser(entry))  # noqa: PTH111 - pathlib's raises for an unknown user.
    else:
        path = project_file(root, entry, "Paste the key's text instead")
        if problem := link_problem(root, entry):
            raise ValueError(problem)
    try:
        return read_key_file(path)
    except OSError as error:
        raise ValueError(
            f"cannot read '{entry}': {error.strerror}. Give a key's text or a .pub file's path, or several as [a, b]."
        ) from None
