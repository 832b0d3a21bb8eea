"""Runs a rehearsal and saves its output as the README's picture. Run by `make picture`."""

import io
import os
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).parents[1]
ARGUMENTS = ("rehearse", "azure-contributor")
#: Rich's own template loads a font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px/{line_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""

if __name__ == "__main__":
    in_colour = os.environ | {"FORCE_COLOR": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "lodger", *ARGUMENTS],
        cwd=ROOT,
        env=in_colour,
        capture_output=True,
        text=True,
        check=True,
    )
    console = Console(record=True, width=92, file=io.StringIO())
    console.print(Text(f"$ lodger {' '.join(ARGUMENTS)}", "bold"))
    console.print(Text.from_ansi(done.stdout.rstrip()))
    console.save_svg(str(ROOT / "docs" / "rehearsal.svg"), title="", code_format=TEMPLATE)
