"""The files of a Pulumi project that runs Lodger."""

from pathlib import Path

PROJECT_NAME = "lodger"
VENV = ".venv"

PROJECT_FILES = {
    "Pulumi.yaml": f"""\
name: {PROJECT_NAME}
description: CPU and GPU clusters for Azure and GCP accounts where you have few rights
runtime:
  name: python
  options:
    virtualenv: {VENV}
stackConfigDir: stacks
config:
  # Otherwise the provider lists regions at start-up, which takes one more permission.
  gcp:skipRegionValidation:
    value: true
""",
    "__main__.py": "from lodger.program import main\n\nmain()\n",
}


def write_project(folder: Path) -> None:
    """Writes Pulumi.yaml and __main__.py, and makes the folder for stack files."""
    (folder / "stacks").mkdir(parents=True, exist_ok=True)
    for name, text in PROJECT_FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
