"""The scripts that install a task's tools and rclone on a node, from conda-forge."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from lodger.remote.shell_files import shell_file
from lodger.spec.task import Mirrors

#: Of the release that `mirrors.micromamba` names by default.
MICROMAMBA_SHA256 = {
    "linux-64": "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3",
    "linux-aarch64": "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7",
}
#: `make lock-tools` writes each one's packages for x86 into locks/. conda is installed over python.
PINS = {"python": "python=3.10.22 pip=26.2.1", "conda": "conda=26.3.2", "uv": "uv=0.12.21", "rclone": "rclone=1.73.3"}
#: For a node whose login does not read ~/.bashrc.
LOAD_PROFILE = "[[ ${lodger_tools-} || ! -f ~/.lodger/tools/profile.sh ]] || . ~/.lodger/tools/profile.sh"


@cache
def lock_of(name: str) -> str:
    """A line for each package: its path in the channel, and its SHA-256."""
    return files("lodger.remote").joinpath("locks", f"{name}.txt").read_text(encoding="utf-8").strip()


def tools_script(tools: Sequence[str], mirrors: Mirrors) -> str:
    return _script(tools, mirrors, "If the task can do without it, set task.tools: none.")


def rclone_script(mirrors: Mirrors) -> str:
    return _script(["rclone"], mirrors, "")


def _script(tools: Sequence[str], mirrors: Mirrors, without: str) -> str:
    values = {
        "micromamba_url": mirrors.micromamba,
        "conda_forge": mirrors.conda_forge or "",
        "profile": shell_file("profile.sh"),
        "without": without,
    }
    arrays = {"sha256": MICROMAMBA_SHA256, "pins": PINS, "locks": {name: lock_of(name) for name in PINS}}
    return "\n".join(
        [
            shell_file("prepare.sh"),
            *(f"{name}={shlex.quote(value)}" for name, value in values.items()),
            *(_array(name, items) for name, items in arrays.items()),
            shell_file("tools.sh"),
            *(f"need_{tool}" for tool in tools),
        ]
    )


def _array(name: str, items: Mapping[str, str]) -> str:
    return f"declare -A {name}=({' '.join(f'[{key}]={shlex.quote(value)}' for key, value in items.items())})"
