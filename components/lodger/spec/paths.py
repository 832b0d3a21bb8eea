"""The rule that a stack reads only files in its project, so that it is the same for every teammate."""

import os
from pathlib import Path, PureWindowsPath


def project_file(root: Path, written: str, otherwise: str) -> Path:
    leaves_project = Path(os.path.normpath(written)).parts[:1] == ("..",)
    if written.startswith(("~", "$")) or PureWindowsPath(written).anchor or leaves_project:
        raise ValueError(
            f"'{written}' is outside the project, so it would differ between teammates. "
            f"{otherwise}, or copy the file into the project and give its relative path."
        )
    return root / written
