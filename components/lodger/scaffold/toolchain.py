"""Keeps Pulumi from taking a uv or Poetry project in a folder above for the program's own.

From release 3.227 it does so where the project file names no toolchain, and earlier releases of Lodger wrote none.
"""

from lodger.config.project import Project
from lodger.config.stack_file import read_stack_source
from lodger.scaffold.project_files import reads_stack_config
from lodger.scaffold.stack_draft import save_text
from lodger.scaffold.stack_edit import data_in, edited
from lodger.spec.layers import merge, value_at


def lacks_toolchain(project: Project) -> bool:
    """A program of the user's own may well belong to their uv project, so that one is left to them."""
    options = value_at(project.settings, ("runtime", "options"))
    is_open = isinstance(options, dict) and "virtualenv" in options and "toolchain" not in options
    return is_open and reads_stack_config(project)


def pin_toolchain(project: Project) -> list[str]:
    """Adds the setting to a project that lacks it. Returns a note if it did."""
    if not lacks_toolchain(project):
        return []
    file = project.root / f"Pulumi{project.suffix}"
    text = read_stack_source(file, file.name)
    wanted = merge(data_in(text, file.name), {"runtime": {"options": {"toolchain": "pip"}}})
    save_text(file, edited(text, wanted, file.name))
    return [f"{file.name} now has toolchain: pip, so that no uv.lock or poetry.lock chooses the program's packages."]
