import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from lodger.cli.options import allow_from_option, input_options, say, say_notes
from lodger.config.project import Project, pin_toolchain
from lodger.config.target import Target
from lodger.errors import LodgerError, Severity, select
from lodger.launch import environment
from lodger.launch.new_stack import NewStack, lacks_key, prepare, write
from lodger.launch.workflow import Workflow, github_workflow, workflow_warnings
from lodger.model import clouds
from lodger.planner.summary import summary


@click.command()
@click.argument("stack", required=False)
@input_options
@allow_from_option
@click.option("--force", is_flag=True, help="Overwrite an existing cluster in the stack file, or a workflow.")
@click.option("--ci", type=click.Choice(["github"]), help="Write a workflow that previews each stack in the sandbox.")
def init(
    stack: str | None, files: Sequence[str], sets: Sequence[str], allow_from: Sequence[str], force: bool, ci: str | None
) -> None:
    """Prints the commands to run next. With --ci and no stack, it writes only the workflow."""
    folder = Path.cwd()
    if stack is None:
        if not ci or files or sets or allow_from:
            raise click.UsageError("Missing argument 'STACK'.")
        project = Project.require(folder)
        _write_workflow(github_workflow(project, force=force), project)
        return
    ranges, range_notes = environment.parse_ranges(allow_from)
    new = prepare(stack, Target(None, files, sets), ranges, folder, force=force)
    workflow = github_workflow(new.project, force=force) if ci else None
    paths, write_notes = write(new)
    say(summary(new.plan))
    findings = [*range_notes, *new.findings, *write_notes]
    notes, warnings = (map(str, select(findings, each)) for each in (Severity.NOTE, Severity.WARNING))
    say_notes([*notes, *pin_toolchain(new.project)], [*new.plan.warnings, *warnings])
    say()
    say(f"Wrote {', '.join(map(os.path.relpath, paths))}.")
    if workflow:
        _write_workflow(workflow, new.project)
    if new.key_file:
        say(f"The nodes will take the key in {new.key_file}.")
    if lacks_key(new.plan):
        say("You have no SSH key that this cloud takes, so the commands make one.")
    say(f"Once you are signed in ({clouds.deployed(new.plan.cloud).SIGN_IN}), lodger launch {stack} does the rest.")
    say("To take its steps yourself, run pulumi login, or pulumi login --local, and then:")
    say()
    click.echo("\n".join(_next_commands(new, folder)))


def _next_commands(new: NewStack, folder: Path) -> Iterator[str]:
    root, venv, requirement = new.project.root, environment.venv_of(new.project), environment.own_requirement()
    if folder != root:
        yield shlex.join(["cd", str(root)])
    if venv and requirement and not environment.has_lodger(root / venv):
        python = root / venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        arguments = requirement.split(" ", 1) if requirement.startswith("-e ") else [requirement]
        yield shlex.join([str(python), "-m", "pip", "install", *arguments])
    select_stack = shlex.join(["pulumi", "stack", "select", "--create", new.name])
    yield from environment.commands_to_add_key(select_stack) if lacks_key(new.plan) else [select_stack]
    yield "pulumi up"


def _write_workflow(workflow: Workflow, project: Project) -> None:
    try:
        workflow.path.parent.mkdir(parents=True, exist_ok=True)
        workflow.path.write_text(workflow.text, encoding="utf-8")
    except OSError as error:
        raise LodgerError(f"{error.filename} cannot be written: {error.strerror}.") from None
    say(f"Wrote {os.path.relpath(workflow.path)}.")
    say_notes([], workflow_warnings(project))
