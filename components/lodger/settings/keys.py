"""Reads the SSH public keys that a setting gives. No message repeats a key's text, which may be private."""

import base64
import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from lodger.settings.findings import Findings
from lodger.settings.layers import KeyPath, dotted, layer_of
from lodger.settings.models import SIZE_LIMITS
from lodger.settings.validate import is_too_large
from lodger.system.text import decode

#: The sandbox's copy of a project links to the original's files. This file, in a folder above it, names the original.
ORIGINAL_PROJECT = ".original-project"
KEY_PATH = ("ssh", "public_key")
EXTRA_KEYS_PATH = ("ssh", "extra_keys")

#: This says why a cloud refuses a type of key, if it does.
TypeCheck = Callable[[str], str | None]

_TYPE = r"(?:sk-)?(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-nistp\d{3})(?:-cert-v01)?(?:@openssh\.com)?"
#: This finds where a key starts, in any format.
_KEY_START = re.compile(rf"{_TYPE}\s+AAAA|-{{4,5}} ?BEGIN ")
_BLOCK = re.compile(r"-{4,5} ?BEGIN ([A-Z0-9 ]{1,40}?) ?-{4,5}(.*?)-{4,5} ?END \1 ?-{4,5}(.*)")
_PRIVATE = re.compile("PRIVATE KEY|PuTTY-User-Key-File")
_BASE64 = re.compile(r"[A-Za-z0-9+/=]+")
#: An RSA key of 16,384 bits, the largest that OpenSSH takes, has under 2,800 characters.
_LONGEST_KEY = 3000
_MIN_RSA_BITS = 2048

_REMAKE = "Make one with: ssh-keygen -t ed25519"
_NOT_WHOLE = "is not a whole OpenSSH public key. Give the one line of a .pub file, like 'ssh-ed25519 AAAA...'."
_CERTIFICATE = (
    "is an SSH certificate, and a node admits only plain keys. Give the .pub file without -cert in its name, "
    "or the output of: ssh-keygen -y -f PRIVATE_KEY"
)
_OTHER_BLOCKS = {
    "CERTIFICATE": "is an X.509 certificate. Give the output of: openssl x509 -in FILE -pubkey -noout",
    "PGP PUBLIC KEY BLOCK": "is a PGP key. Give the output of: gpg --export-ssh-key KEY_ID",
}
_SEVERAL_ON_A_LINE = "holds several keys on one line. Give each its own line in a file, or its own dash in a YAML list."
_TEXT_START = re.compile(r"(ssh-|ecdsa-|sk-)\S+\s+\S|----")
_MAX_FILE_BYTES = 64 * 1024
_TOO_LARGE = f"is a file of more than {_MAX_FILE_BYTES // 1024} KiB, the most that Lodger reads. Split it into several."
#: Nodes that are up have only the keys that were read then, and more keys here would replace them.
_TO_KEEP_NODES = {
    _SEVERAL_ON_A_LINE: " To keep any nodes that are up, leave the first key here and move the rest to ssh.extra_keys.",
    _TOO_LARGE: " To keep any nodes that are up, keep only that much here, and move the rest to ssh.extra_keys.",
}


def project_file(root: Path, written: str, otherwise: str) -> Path:
    leaves_project = Path(os.path.normpath(written)).parts[:1] == ("..",)
    if written.startswith(("~", "$")) or PureWindowsPath(written).anchor or leaves_project:
        raise ValueError(
            f"'{written}' is outside the project, so it would differ between teammates. "
            f"{otherwise}, or copy the file into the project and give its relative path."
        )
    return root / written


def link_problem(root: Path, written: str) -> str | None:
    """Returns a message if the file, or a folder on the way to it, is a link that leaves the project."""
    # Unlike pathlib's, these raise neither for a loop of links nor for a name that no file can have.
    if not os.path.exists(root / written):  # noqa: PTH110
        return None
    real = Path(os.path.realpath(root / written))
    marks = (folder / ORIGINAL_PROJECT for folder in root.absolute().parents)
    projects = (root, *(Path(os.fsdecode(each.read_bytes())) for each in marks if each.exists()))
    if any(real.is_relative_to(os.path.realpath(each)) for each in projects):
        return None
    return (
        f"'{written}' leads out of the project through a link, so it would differ between teammates. "
        "Replace the link with a copy."
    )


def parse_keys(text: str, check_type: TypeCheck | None, *, several_on_a_line: bool = False) -> list[str]:
    """Returns each key as "type base64", or raises a `ValueError`."""
    if _PRIVATE.search(text):
        raise ValueError("is a private key. Give the public half, the .pub file, and keep this one secret.")
    lines = deque(line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#"))
    if not lines:
        raise ValueError("holds no key. Give the text of a .pub file.")
    keys = []
    while lines:
        key, comment = _take_block(lines) if lines[0].startswith("----") else _take_line(lines)
        _check_key(key, check_type)
        keys.append(key)
        if another := _KEY_START.search(comment):
            if not several_on_a_line:
                raise ValueError(_SEVERAL_ON_A_LINE)
            lines.appendleft(comment[another.start() :])
    return keys


def _take_line(lines: deque[str]) -> tuple[str, str]:
    """Returns an OpenSSH key and what follows it. Mail and terminals wrap a key, and YAML makes spaces of that."""
    line = lines.popleft()
    if (start := _KEY_START.search(line)) and start.start():
        raise ValueError(
            "has options or a host's name before the key, and Lodger cannot pass those on. To do without them, "
            "give the output of: grep -oE '(sk|ssh|ecdsa)-[^ ]+ AAAA[^ ]+' FILE"
        )
    words, body = deque(line.split()), ""
    if (kind := words.popleft()) == "ssh-dss":
        raise ValueError(f"is a DSA key, which OpenSSH no longer accepts. {_REMAKE}")
    while (words or lines) and len(body) < _LONGEST_KEY:
        words = words or deque(lines.popleft().split())
        if body and not _BASE64.fullmatch(words[0]):
            break
        body += words.popleft()
        if _load(f"{kind} {body}"):
            return f"{kind} {body}", " ".join(words)
    raise ValueError(_NOT_WHOLE if "-cert-" not in kind else _CERTIFICATE)


def _take_block(lines: deque[str]) -> tuple[str, str]:
    """Returns a key between BEGIN and END, and what follows it."""
    taken = [lines.popleft()]
    while lines and not re.search("---- ?END ", taken[-1]):
        taken.append(lines.popleft())
    if not (block := _BLOCK.fullmatch(" ".join(taken))):
        raise ValueError("is not a whole public key. Give all of its file, from the BEGIN line to the END line.")
    label, body, rest = block.groups()
    if label in _OTHER_BLOCKS:
        raise ValueError(_OTHER_BLOCKS[label])
    line = _from_rfc_4716(body) if label == "SSH2 PUBLIC KEY" else _from_pem(body)
    return _take_line(deque([line]))[0], rest


def _from_rfc_4716(body: str) -> str:
    """After its headers it holds OpenSSH's own base64, which starts with the type's length and name."""
    if start := re.search(r"(?<!\S)AAAA[B-L]", body):
        encoded = "".join(body[start.start() :].split())
        with suppress(ValueError, IndexError):
            blob = base64.b64decode(encoded, validate=True)
            return f"{blob[4 : 4 + blob[3]].decode('ascii')} {encoded}"
    raise ValueError(_NOT_WHOLE)


def _from_pem(body: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key

    try:
        key = load_der_public_key(base64.b64decode(body))
        return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"holds no public key that SSH can use. {_REMAKE}") from None


def _load(key: str) -> object | None:
    # A command that meets no key starts faster without this import.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    try:
        return load_ssh_public_key(key.encode())
    # The last is for a compressed point on a curve.
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        return None


def _check_key(key: str, check_type: TypeCheck | None) -> None:
    kind = key.split()[0]
    if "-cert-" in kind:
        raise ValueError(_CERTIFICATE)
    if check_type and (problem := check_type(kind)):
        raise ValueError(f"{problem} {_REMAKE}")
    if kind == "ssh-rsa" and (bits := getattr(_load(key), "key_size", 0)) < _MIN_RSA_BITS:
        raise ValueError(f"is an RSA key of {bits} bits, and {_MIN_RSA_BITS} are the least. {_REMAKE}")


def public_keys(
    entries: Sequence[str], path: KeyPath, root: Path, check_type: TypeCheck | None, findings: Findings
) -> tuple[str, ...]:
    """Returns each key as "type base64", sorted: a new comment or order must not replace a node."""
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
    if is_too_large(SIZE_LIMITS[dotted(path)], len(keys), None, path, findings):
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
    if not entry or _TEXT_START.match(entry) or "\n" in entry or _KEY_START.search(entry) or _PRIVATE.search(entry):
        # A path that YAML has folded onto a key's line would pass for its comment.
        if any(word.endswith(".pub") and os.path.isfile(root / word) for word in entry.split()[2:]):  # noqa: PTH113
            raise ValueError(_SEVERAL_ON_A_LINE)
        return entry
    if len(entry) > 60 and _BASE64.fullmatch(entry) and entry.count("/") < len(entry) / 12:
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
