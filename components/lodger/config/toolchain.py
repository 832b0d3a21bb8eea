"""Keeps Pulumi from taking a uv or Poetry project in a folder above for the program's own.

From release 3.227 it does so where the project file names no toolchain, and earlier releases of Lodger wrote none.
"""

import os

from lodger.config.project import Project, reads_stack_config
from lodger.config.stack_edit import update_file
from lodger.settings.layers import value_at


def _lacks_toolchain(project: Project) -> bool:
    """A program of the user's own may well belong to their uv project, so that one is left to them."""
    options = value_at(project.settings, ("runtime", "options"))
    is_open = isinstance(options, dict) and "virtualenv" in options and "toolchain" not in options
    return is_open and reads_stack_config(project)


def pin_toolchain(project: Project) -> list[str]:
    """Adds the setting to a project that lacks it. Returns a note if it did."""
    if not _lacks_toolchain(project):
        return []
    file = project.root / f"Pulumi{project.suffix}"
    update_file(file, {"runtime": {"options": {"toolchain": "pip"}}})
    return [f"{file.name} now has toolchain: pip, so that no uv.lock or poetry.lock chooses the program's packages."]


def toolchain_warnings(project: Project) -> list[str]:
    """For plain Pulumi, which has read the project file before any of Lodger's code could mend it."""
    locks = (folder / name for folder in (project.root, *project.root.parents) for name in ("uv.lock", "poetry.lock"))
    if not (_lacks_toolchain(project) and (lock := next(filter(os.path.exists, locks), None))):
        return []
    return [
        f"Pulumi 3.227 and later run this program with the packages of {lock}. "
        f"Add this to Pulumi{project.suffix}: toolchain: pip, beside virtualenv"
    ]
