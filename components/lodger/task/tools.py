"""Which tools a task expects to find on a node."""

import re

from lodger.spec.models import ClusterSpec
from lodger.spec.task import Task

#: In the order in which they are provided, each with the commands that show its use.
_COMMANDS = {"pip": r"pip3?", "python": r"python|python3\.10", "uv": r"uvx?", "conda": r"conda|source +activate"}
_COMMENT = re.compile(r"(?:^|[ \t])#[^\n\"']*$|^[ \t]*#.*$", re.MULTILINE)


def uses(task: Task, command: str) -> bool:
    """Whether a pattern occurs as a whole word of the task's commands, and not in a path, an option or a comment."""
    word = re.compile(rf"(?<![^\s;&|(`\"'{{])(?:{command})(?![^\s;&|)`\"'<>])")
    return any(word.search(_COMMENT.sub("", text)) for text in task.commands)


def wanted_tools(task: Task) -> list[str]:
    """A container has the tools of its image."""
    if task.docker.image:
        return []
    detects = "auto" in task.tools
    return [tool for tool, command in _COMMANDS.items() if tool in task.tools or (detects and uses(task, command))]


def can_download(spec: ClusterSpec) -> bool:
    return spec.egress != "none" or spec.public_ips == "all" or spec.mirrors.conda_forge is not None
