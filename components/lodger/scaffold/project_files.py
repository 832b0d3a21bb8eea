"""The files of a Pulumi project that runs Lodger."""

import os
import re
from pathlib import Path

from lodger.config.project import PROJECT_FILES, Project
from lodger.errors import LodgerError
from lodger.spec.layers import value_at

PROJECT_NAME = "lodger"
VENV = ".venv"
PROGRAM = "__main__.py"
SPARE_VENV = ".lodger-venv"
#: Where `lodger launch` keeps the Pulumi state of a user who has no login.
STATE_FOLDER = ".lodger-state"
#: Pulumi reads it from the current folder, and fails in one that has no such folder.
STATE_URL = f"file://./{STATE_FOLDER}"


def project_files(venv: str = VENV) -> dict[str, str]:
    """The text of each file, by name."""
    settings = f"""\
name: {PROJECT_NAME}
description: CPU and GPU clusters for Azure and GCP accounts where you have few rights
runtime:
  name: python
  options:
    # Otherwise a uv.lock or poetry.lock in any folder above decides which Python runs the program.
    toolchain: pip
    virtualenv: {venv}
stackConfigDir: stacks
options:
  # Otherwise destroy fails on a resource that the cloud or a person has already deleted.
  refresh: always
config:
  # Otherwise the provider lists regions at start-up, which takes one more permission.
  gcp:skipRegionValidation:
    value: true
"""
    return {"Pulumi.yaml": settings, PROGRAM: "from lodger.program import main\n\nmain()\n"}


def write_project(folder: Path, venv: str = VENV) -> None:
    """Writes Pulumi.yaml and __main__.py, and makes the folder for stack files."""
    (folder / "stacks").mkdir(parents=True, exist_ok=True)
    for name, text in project_files(venv).items():
        (folder / name).write_text(text, encoding="utf-8")


def program_text(project: Project) -> bytes:
    main = project.root / str(project.settings.get("main") or "")
    program = main if main.is_file() else main / PROGRAM
    return program.read_bytes() if program.is_file() else b""


def runs_own_program(project: Project) -> bool:
    """Whether its program is another than the one that `lodger init` writes."""
    return program_text(project).split() != project_files()[PROGRAM].encode().split()


def reads_stack_config(project: Project) -> bool:
    """Whether its program calls Lodger's, whatever else it does."""
    return bool(re.search(rb"lodger\.program|from lodger import .*\bprogram\b", program_text(project)))


def lacks_state(project: Project) -> bool:
    """A clone of a project that keeps its state in itself has the setting, and not the folder."""
    url = os.environ.get("PULUMI_BACKEND_URL") or value_at(project.settings, ("backend", "url"))
    return url == STATE_URL and not (project.root / STATE_FOLDER).exists()


def require_state(project: Project) -> None:
    if lacks_state(project):
        raise LodgerError(
            f"This project keeps its state in {STATE_FOLDER}, which git ignores, and this copy has no such folder. "
            "Run the command in the copy that launched the stack."
        )


def own_files(project: Project) -> list[Path]:
    """What is in a project for Lodger's and Pulumi's sake alone."""
    venv, program = value_at(project.settings, ("runtime", "options", "virtualenv")), project.root / PROGRAM
    names = [*PROJECT_FILES, ".lodger", STATE_FOLDER, SPARE_VENV, *([venv] if isinstance(venv, str) else [])]
    names += [PROGRAM] if program.is_file() and program.read_bytes() == project_files()[PROGRAM].encode() else []
    stacks = project.stacks_folder.resolve().glob(f"Pulumi.*{project.suffix}")
    return [*(project.root.resolve() / name for name in names), *stacks]


def ignore_local_files(folder: Path, venv: str) -> None:
    """Adds what belongs to one computer to .gitignore, which may be the user's own."""
    file = folder / ".gitignore"
    before = file.read_bytes() if file.exists() else b""
    listed = {line.strip().strip("/") for line in before.decode(errors="replace").splitlines()}
    added = "".join(f"{name}/\n" for name in (venv, ".lodger", "__pycache__") if name not in listed)
    if added:
        file.write_bytes(before + (b"\n" if before and not before.endswith(b"\n") else b"") + added.encode())
