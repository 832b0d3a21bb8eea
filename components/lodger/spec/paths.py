"""The rule that a stack reads only files in its project, so that it is the same for every teammate."""

import os
from pathlib import Path, PureWindowsPath

#: Where a project is a stand-in made of links to another's files, this file in a folder above it names the other.
ORIGINAL_PROJECT = ".original-project"


def project_file(root: Path, written: str, otherwise: str) -> Path:
    leaves_project = Path(os.path.normpath(written)).parts[:1] == ("..",)
    if written.startswith(("~", "$")) or PureWindowsPath(written).anchor or leaves_project:
        raise ValueError(
            f"'{written}' is outside the project, so it would differ between teammates. "
            f"{otherwise}, or copy the file into the project and give its relative path."
        )
    return root / written


def link_problem(root: Path, written: str) -> str | None:
    """Says so if the file, or a folder on the way to it, is a link that leaves the project."""
    # Unlike pathlib's, these raise neither for a loop of links nor for a name that no file can have.
    if not os.path.exists(root / written):  # noqa: PTH110
        return None
    real = Path(os.path.realpath(root / written))
    marks = (folder / ORIGINAL_PROJECT for folder in root.absolute().parents)
    projects = (root, *(Path(os.fsdecode(each.read_bytes())) for each in marks if each.exists()))
    if any(real.is_relative_to(os.path.realpath(each)) for each in projects):
        return None
    return (
        f"'{written}' leads out of the project through a link, so it would differ between teammates. "
        "Replace the link with a copy."
    )
