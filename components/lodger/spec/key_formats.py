"""Turns the text of SSH public keys into OpenSSH's form. No message repeats the text, which may be a private key."""

import base64
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress

#: Says why a cloud refuses a type of key, if it does.
TypeCheck = Callable[[str], str | None]

_TYPE = r"(?:sk-)?(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-nistp\d{3})(?:-cert-v01)?(?:@openssh\.com)?"
#: Where a key starts, in any format.
KEY_START = re.compile(rf"{_TYPE}\s+AAAA|-{{4,5}} ?BEGIN ")
_BLOCK = re.compile(r"-{4,5} ?BEGIN ([A-Z0-9 ]{1,40}?) ?-{4,5}(.*?)-{4,5} ?END \1 ?-{4,5}(.*)")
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
SEVERAL_ON_A_LINE = "holds several keys on one line. Give each its own line in a file, or its own dash in a YAML list."


def is_private(text: str) -> bool:
    return "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text


def parse_keys(text: str, check_type: TypeCheck | None, *, several_on_a_line: bool = False) -> list[str]:
    """Each key as "type base64". Raises a `ValueError`."""
    if is_private(text):
        raise ValueError("is a private key. Give the public half, the .pub file, and keep this one secret.")
    lines = deque(line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#"))
    if not lines:
        raise ValueError("holds no key. Give the text of a .pub file.")
    keys = []
    while lines:
        key, comment = _take_block(lines) if lines[0].startswith("----") else _take_line(lines)
        if "-cert-" in key.split()[0]:
            raise ValueError(_CERTIFICATE)
        keys.append(_checked(key, check_type))
        if another := KEY_START.search(comment):
            if not several_on_a_line:
                raise ValueError(SEVERAL_ON_A_LINE)
            lines.appendleft(comment[another.start() :])
    return keys


def _take_line(lines: deque[str]) -> tuple[str, str]:
    """A key in OpenSSH's format, and what follows it. Mail and terminals wrap a key, and YAML makes spaces of that."""
    line = lines.popleft()
    if (start := KEY_START.search(line)) and start.start():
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
    """A key between BEGIN and END, and what follows it."""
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
    # Imported here: a command that meets no key starts faster without it.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    try:
        return load_ssh_public_key(key.encode())
    # The last is for a compressed point on a curve.
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        return None


def _checked(key: str, check_type: TypeCheck | None) -> str:
    kind = key.split()[0]
    if check_type and (problem := check_type(kind)):
        raise ValueError(f"{problem} {_REMAKE}")
    if kind == "ssh-rsa" and (bits := getattr(_load(key), "key_size", 0)) < _MIN_RSA_BITS:
        raise ValueError(f"is an RSA key of {bits} bits, and {_MIN_RSA_BITS} are the least. {_REMAKE}")
    return key
