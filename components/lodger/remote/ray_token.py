"""The token that Ray, from 2.61 on, wants on every node. The head makes it once, and the workers get the head's."""

import shlex
from dataclasses import dataclass, field

_FILE = "umask 077; mkdir -p ~/.ray; file=~/.ray/auth_token; "
_SHOW = "token="


@dataclass
class RayToken:
    """Carries the token from the head to the workers, in memory."""

    _value: str = field(default="", repr=False)

    def script(self, *, is_head: bool) -> str:
        if is_head:
            make = "od -An -N32 -tx1 /dev/urandom | tr -d ' \\n'"
            return f'set -e; {_FILE}[[ -s $file ]] || {make} >"$file"; echo "{_SHOW}$(<"$file")"'
        value = shlex.quote(self._value)
        return f'set -e; {_FILE}[[ -f $file && $(<"$file") == {value} ]] || printf %s {value} >"$file"'

    def takes(self, line: str) -> bool:
        """Whether this line of the script's output was the token, which is then not to be shown."""
        _, found, value = line.partition(_SHOW)
        if found:
            self._value = value
        return bool(found)
