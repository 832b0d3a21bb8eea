"""A GitHub Actions workflow that previews each of a project's stacks in the sandbox, and needs no secret."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Template

import yaml

from lodger.config.project import Project
from lodger.errors import InputError
from lodger.launch.environment import REQUIREMENTS
from lodger.settings.layers import value_at
from lodger.system.text import decode

_TEXT = Template("""\
# Previews every stack in Lodger's sandbox. It needs no secret and no cloud account.
name: $name

on:
  push:
    branches: [main, master]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash
    working-directory: $folder

jobs:
  preview:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Without a command, this installs the Pulumi CLI.
      - uses: pulumi/actions@v6
      - name: Install Lodger
        run: python -m pip install $packages
      - name: Preview each stack
        run: |
          failed=0
          for file in $files; do
            stack=$${file##*/Pulumi.}
            stack=$${stack%$suffix}
            if lodger sandbox -- pulumi preview --non-interactive --stack "$$stack"; then
              result=passed
            else
              result=failed
              failed=1
            fi
            {
              echo "## The preview of $$stack $$result"
              for command in show permissions; do
                printf '\\n~~~~text\\n'
                lodger "$$command" -- "$$stack" 2>&1 || failed=1
                printf '~~~~\\n\\n'
              done
            } >> "$$GITHUB_STEP_SUMMARY"
          done
          exit "$$failed"
""")
_PRINT_DEPENDENCIES = (
    'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\\n")'
)


@dataclass(frozen=True)
class Workflow:
    path: Path
    text: str


def github_workflow(project: Project, *, force: bool) -> Workflow:
    """The workflow lies at the top of the Git repository, where GitHub looks for it."""
    root, top = project.root, project.repository
    folder, stacks = root.relative_to(top), f"./{project.settings.get('stackConfigDir') or ''}".rstrip("/")
    if any("${{" in each or not each.isprintable() for each in (str(folder), stacks)):
        raise InputError.at(str(root), "has a folder whose name GitHub would read as code. Rename it.")
    name = "-".join(["lodger", *folder.parts])
    text = _TEXT.substitute(
        name=_quoted(name),
        folder=_quoted(folder.as_posix()),
        packages=_packages(project)[0],
        files=f"{shlex.quote(stacks)}/Pulumi.*{project.suffix}",
        suffix=project.suffix,
    )
    path = top / ".github" / "workflows" / f"{name}.yml"
    if path.exists() and path.read_bytes() != text.encode() and not force:
        raise InputError.at(str(path), "exists, and differs from what Lodger would write. Move it, or pass --force.")
    return Workflow(path, text)


def workflow_warnings(project: Project) -> Iterator[str]:
    """Yields what would make the workflow fail."""
    text = "\n".join(_packages(project)[1])
    fix = f"Name it in {REQUIREMENTS} as lodger @ git+URL, or by the path of a wheel in your repository."
    if "file://" in text:
        yield f"The workflow cannot install Lodger from a path on this computer. {fix}"
    if not re.search(r"lodger|^\s*(-e\s+)?\S+://", text, re.MULTILINE | re.IGNORECASE):
        yield f"The workflow would not install Lodger. {fix}"
    if re.search(r"^\s*lodger\s*([=<>~!;]|$)", text, re.MULTILINE | re.IGNORECASE):
        yield f"The workflow would look for Lodger on a package index, where another project may own the name. {fix}"
    for wheel in dict.fromkeys(re.findall(r"^\s*(?:lodger\s*@\s*)?([^\s#:]+\.whl)", text, re.MULTILINE)):
        if not (project.root / wheel).exists():
            yield f"The workflow cannot install {wheel}, which is missing."
    if not project.stacks():
        yield "The workflow finds stacks by their files, and the project has none yet."


def _packages(project: Project) -> tuple[str, list[str]]:
    """Returns the arguments of `pip install`, and the requirements that they name."""
    listed, pyproject = project.root / REQUIREMENTS, project.root / "pyproject.toml"
    if listed.is_file() or not pyproject.is_file():
        text = decode(listed.read_bytes(), errors="replace") if listed.is_file() else ""
        lines = [re.sub(r"(^|\s)#.*", "", line) for line in text.splitlines()]
        return f"--requirement {REQUIREMENTS}", lines
    try:
        # The workflow reads the file just as strictly.
        settings = tomllib.loads(pyproject.read_bytes().decode())
    except ValueError as error:
        advice = "Correct it, and save it as UTF-8 without a byte order mark."
        raise InputError.at(str(pyproject), f"is not valid TOML: {error}. {advice}") from None
    dependencies = value_at(settings, ("project", "dependencies"))
    named = [str(each) for each in dependencies] if isinstance(dependencies, list) else []
    if "build-system" in settings:
        return ".", named
    # Without a build system it is a program, and no package that pip could build.
    return f"--requirement <(python -c {shlex.quote(_PRINT_DEPENDENCIES)})", named


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', width=10_000, allow_unicode=True).strip()
