"""A task's variables: those that Lodger sets, those that cannot be set, and their use in paths."""

import re
from collections.abc import Mapping, Sequence

from lodger.spec.task import VARIABLE_NAME

_REFERENCE = re.compile(rf"\$(?:\{{({VARIABLE_NAME})\}}|({VARIABLE_NAME}))")
#: How the names of variables that hold a credential end.
CREDENTIAL_NAME = (
    r"\b\w*(?:TOKEN|SECRET|PASSWORD|PASSWD|(?:API|ACCESS|SECRET|ACCOUNT|PRIVATE|STORAGE)_?KEY|CONNECTION_STRING)"
)
#: A shorter value is a placeholder or a switch, and masking it would garble the log.
_SHORTEST_CREDENTIAL = 8
#: Bash refuses or ignores a value for these, or changes them by itself.
BASH_OWN = frozenset((
    "BASHOPTS", "BASHPID", "BASH_COMMAND", "BASH_LINENO", "BASH_SOURCE", "BASH_SUBSHELL", "BASH_VERSINFO", "DIRSTACK",
    "EPOCHREALTIME", "EPOCHSECONDS", "EUID", "FUNCNAME", "GROUPS", "HISTCMD", "LINENO", "PIPESTATUS", "PPID", "RANDOM",
    "SECONDS", "SHELLOPTS", "SRANDOM", "UID", "_",
))  # fmt: skip

#: Each variable's value, or None for one that is known only to `lodger run`.
Variables = Mapping[str, str | None]


def cluster_variables(rank: int, addresses: Sequence[str], gpus: int, task_id: str, head: str) -> dict[str, str]:
    place = {"NODE_RANK": str(rank), "NODE_IPS": "\n".join(addresses), "NUM_GPUS_PER_NODE": str(gpus)}
    return {
        **{f"{prefix}_{name}": value for prefix in ("SKYPILOT", "SKYPILOT_SETUP") for name, value in place.items()},
        "SKYPILOT_NUM_NODES": str(len(addresses)),
        "SKYPILOT_TASK_ID": task_id,
        "RAY_HEAD_IP": head,
    }


SET_BY_LODGER = frozenset(cluster_variables(0, (), 0, "", ""))


def credentials_in(variables: Mapping[str, str]) -> list[str]:
    """The values that seem to be secret, though the task does not list them as such."""
    named = (value for name, value in variables.items() if re.fullmatch(CREDENTIAL_NAME, name, re.IGNORECASE))
    return [value for value in named if len(value) >= _SHORTEST_CREDENTIAL]


def names_in(text: str) -> list[str]:
    return [found[1] or found[2] for found in _REFERENCE.finditer(text)]


def fill_in(text: str, variables: Variables) -> str:
    """`text` with the values that are known. Other variables stay as they are, as in SkyPilot."""

    def value_of(found: re.Match[str]) -> str:
        value = variables.get(found[1] or found[2])
        return found[0] if value is None else value

    return _REFERENCE.sub(value_of, text)
