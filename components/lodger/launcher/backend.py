"""Gives a user who has no Pulumi CLI or no login a way to start."""

import os
import subprocess

from pulumi import automation as auto

from lodger.config.project import Project
from lodger.config.stack_file import read_stack_source
from lodger.errors import InputError, LodgerError
from lodger.scaffold.project_files import STATE_FOLDER, STATE_URL, lacks_state
from lodger.scaffold.stack_draft import save_text
from lodger.scaffold.stack_edit import data_in, edited
from lodger.spec.layers import value_at
from lodger.system.programs import call, pulumi_folder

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
        text = read_stack_source(file, file.name)
        wanted = data_in(text, file.name) | {"backend": {"url": STATE_URL}}
        save_text(file, edited(text, wanted, file.name, comments={("backend",): "The state is on one computer only."}))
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
