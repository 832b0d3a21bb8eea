"""The files of a Pulumi project that runs Lodger."""

from pathlib import Path

PROJECT_NAME = "lodger"
VENV = ".venv"
PROGRAM = "__main__.py"


def project_files(venv: str = VENV) -> dict[str, str]:
    """The text of each file, by name."""
    settings = f"""\
name: {PROJECT_NAME}
description: CPU and GPU clusters for Azure and GCP accounts where you have few rights
runtime:
  name: python
  options:
    virtualenv: {venv}
stackConfigDir: stacks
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


def ignore_local_files(folder: Path, venv: str) -> None:
    """Adds what belongs to one computer to .gitignore, which may be the user's own."""
    file = folder / ".gitignore"
    before = file.read_bytes() if file.exists() else b""
    listed = {line.strip().strip("/") for line in before.decode(errors="replace").splitlines()}
    added = "".join(f"{name}/\n" for name in (venv, ".lodger", "__pycache__") if name not in listed)
    if added:
        file.write_bytes(before + (b"\n" if before and not before.endswith(b"\n") else b"") + added.encode())
