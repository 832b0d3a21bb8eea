"""Sets up what Pulumi needs to run a project: the CLI, a backend and a Python that has Lodger."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

from pulumi import automation as auto

from lodger.config.project import STATE_FOLDER, STATE_URL, Project, lacks_state
from lodger.config.stack_edit import update_file
from lodger.errors import InputError, LodgerError
from lodger.settings.layers import value_at
from lodger.system.programs import call, pulumi_folder

REQUIREMENTS = "requirements.txt"
_LINK_FILE = "lodger-installation.pth"


def requirement(origin: dict[str, Any]) -> str:
    """The line for requirements.txt that installs from `origin`, the content of a direct_url.json."""
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"-e {url}" if origin.get("dir_info", {}).get("editable") else f"lodger @ {url}"


def own_requirement() -> str | None:
    """None when the installer left no record of where Lodger came from."""
    try:
        record = metadata.distribution("lodger").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return None
    return requirement(json.loads(record)) if record else None


def has_lodger(environment: Path) -> bool:
    patterns = [
        f"{packages}/{name}"
        for packages in ("lib/*/site-packages", "Lib/site-packages")
        for name in ("lodger-*.dist-info", _LINK_FILE)
    ]
    return any(next(environment.glob(pattern), None) for pattern in patterns)


def python_of(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def link_environment(environment: Path) -> None:
    """Makes a virtual environment that sees the packages of this one, pip included. It downloads nothing."""
    venv.create(environment, symlinks=sys.platform != "win32")
    sites = [folder for folder in sys.path if folder in (*site.getsitepackages(), site.getusersitepackages())]
    folders = dict.fromkeys([str(Path(__file__).parents[2]), *sites])
    packages = sysconfig.get_path("purelib", "venv", {"base": str(environment), "platbase": str(environment)})
    # Unlike a bare path, addsitedir also follows the links that the folder itself holds.
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
    Path(packages, _LINK_FILE).write_text("".join(lines), encoding="ascii")


INSTALL_PAGE = "https://www.pulumi.com/docs/install/"
_NO_TOKEN = "PULUMI_ACCESS_TOKEN must be set for login"
_FOUND_A_LOGIN = "Found stored credentials"


def install_cli() -> None:
    """Runs Pulumi's own installer, for the version of the SDK. It edits no start-up file of the shell."""
    try:
        auto.PulumiCommand.install(root=str(pulumi_folder()))
    except (OSError, subprocess.CalledProcessError) as error:
        raise LodgerError(f"The Pulumi CLI could not be installed ({error}). See {INSTALL_PAGE}") from None


def provide_backend(project: Project) -> str | None:
    """Keeps the state in the project if nothing names a backend. Returns what the user must then know."""
    url, folder = value_at(project.settings, ("backend", "url")), project.root / STATE_FOLDER
    if os.environ.get("PULUMI_BACKEND_URL") or (not lacks_state(project) if url else _is_logged_in(project)):
        return None
    file = project.root / f"Pulumi{project.suffix}"
    if not url and "backend" in project.settings:
        raise InputError.at(f"backend ({file.name})", "has no url. Give it one, or remove it.")
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n", encoding="utf-8")
    if not url:
        update_file(file, {"backend": {"url": STATE_URL}}, {("backend",): "The state is on one computer only."})
    return (
        f"The state is kept in {STATE_FOLDER}, which git ignores, and {file.name} names it as the backend. Do not "
        "delete that folder while a cluster is up, and run pulumi from the project's own folder. Teammates and CI do "
        "not see this state, so they cannot change or destroy the cluster, and must use stacks of other names. To "
        f"share stacks, remove backend from {file.name} and run pulumi login before you launch them."
    )


def _is_logged_in(project: Project) -> bool:
    """A doubt counts as a login, since another backend would hide the user's stacks. Pulumi then says what is amiss.

    `pulumi whoami` would not do: it answers alike for no login and for one that has expired.
    """
    if os.environ.get("PULUMI_ACCESS_TOKEN"):
        return True
    command = ["pulumi", "org", "--non-interactive", "--logtostderr", "--verbose=7"]
    try:
        answer = call(command, project.root, {"PULUMI_SKIP_UPDATE_CHECK": "true"})
    except LodgerError as error:
        # Later releases try to log in first. Only their log tells an expired login from none.
        return _NO_TOKEN not in str(error) or _FOUND_A_LOGIN in str(error)
    return "Current Backend:" not in map(str.strip, answer.splitlines())
