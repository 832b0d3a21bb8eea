"""What all duties share: running programs, and asking the metadata server and the cloud's API."""

import base64
import os
import pwd
import subprocess
import urllib.error
import urllib.request
from typing import Dict, NamedTuple, Optional

_SECONDS_FOR_A_COMMAND = 600
# A proxy in the environment could not reach a link-local address.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SECONDS_TO_ANSWER = 15


class UnmetError(Exception):
    """Says why a setting is not in effect. The next pass tries again."""


def run(*command: str, also_fine: int = 0, seconds: int = _SECONDS_FOR_A_COMMAND) -> str:
    pipe = subprocess.PIPE
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, timeout=seconds)
    except FileNotFoundError:
        raise UnmetError(f"this node lacks {command[0]}. Install it.") from None
    except subprocess.TimeoutExpired:
        raise UnmetError(f"{command[0]} took too long.") from None
    if done.returncode not in (0, also_fine):
        raise UnmetError(f"{command[0]} failed: {' '.join(os.fsdecode(done.stderr).split())}")
    return os.fsdecode(done.stdout)


def account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise UnmetError(f"the user {user} does not exist yet.") from None


class Source(NamedTuple):
    """Says where a cloud keeps the settings, and gives notice of an eviction."""

    address: str
    path: str
    headers: Dict[str, str]
    is_base64: bool
    #: This path answers TRUE or FALSE, or with a list of scheduled events.
    eviction_path: str = ""
    #: If there is one, only a node whose priority is Spot asks about evictions.
    priority_path: str = ""

    def read(self, path: str, seconds: int = _SECONDS_TO_ANSWER, body: Optional[bytes] = None) -> bytes:
        request = urllib.request.Request(self.address + path, body, self.headers)
        with _DIRECT.open(request, timeout=seconds) as answer:
            return bytes(answer.read())

    def settings(self) -> str:
        """Returns the settings as JSON, or no text if there are none."""
        try:
            data = self.read(self.path)
        except urllib.error.HTTPError as error:
            # Azure, which encodes them, has an empty answer for none. Its 404 means "try again".
            if error.code != 404 or self.is_base64:
                raise
            return ""
        return (base64.b64decode(data.strip(), validate=True) if self.is_base64 else data).decode()


def call(url: str, token: str, body: Optional[bytes] = None) -> bytes:
    request = urllib.request.Request(url, body, {"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request, timeout=_SECONDS_TO_ANSWER) as answer:
        return bytes(answer.read())
