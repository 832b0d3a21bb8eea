"""The shell code that is sent to the nodes."""

from functools import cache
from importlib.resources import files


@cache
def shell_file(name: str) -> str:
    return files("lodger.remote").joinpath("shell", name).read_text(encoding="utf-8")
