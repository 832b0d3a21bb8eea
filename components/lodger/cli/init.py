import os
from pathlib import Path

import click

from lodger.cli.options import allow_from_option, input_options, say, say_notes
from lodger.config.project import Project, pin_toolchain
from lodger.config.target import Target
from lodger.errors import Severity, select
from lodger.launch.environment import parse_ranges
from lodger.launch.new_stack import lacks_key, prepare, write
from lodger.launch.workflow import Workflow, github_workflow, workflow_warnings, write_workflow
from lodger.model import clouds
from lodger.planner.summary import summary


@click.command()
@click.argument("stack", required=False)
@input_options
@allow_from_option
@click.option("--force", is_flag=True, help="Overwrite an existing cluster in the stack file, or a workflow.")
@click.option("--ci", type=click.Choice(["github"]), help="Write a workflow that previews each stack in the sandbox.")
def init(
    stack: str | None,
    files: tuple[str, ...],
    sets: tuple[str, ...],
    allow_from: tuple[str, ...],
    force: bool,
    ci: str | None,
) -> None:
    """Prints the commands to run next. With --ci and no stack, it writes only the workflow."""
    folder = Path.cwd()
    if stack is None:
        if not ci or files or sets or allow_from:
            raise click.UsageError("Missing argument 'STACK'.")
        project = Project.require(folder)
        _write_workflow(github_workflow(project, force=force), project)
        return
    ranges, range_notes = parse_ranges(allow_from)
    new = prepare(stack, Target(None, files, sets), ranges, folder, force=force)
    workflow = github_workflow(new.project, force=force) if ci else None
    written = write(new, folder)
    say(summary(new.plan))
    findings = [*range_notes, *new.findings, *written.findings]
    notes, warnings = (map(str, select(findings, each)) for each in (Severity.NOTE, Severity.WARNING))
    say_notes([*notes, *pin_toolchain(new.project)], [*new.plan.warnings, *warnings])
    say()
    say(f"Wrote {', '.join(os.path.relpath(path, folder) for path in written.paths)}.")
    if workflow:
        _write_workflow(workflow, new.project)
    if new.key_file:
        say(f"The nodes will take the key in {new.key_file}.")
    if lacks_key(new.plan):
        say("You have no SSH key that this cloud takes, so the commands make one.")
    say(f"Once you are signed in ({clouds.deployed(new.plan.cloud).SIGN_IN}), lodger launch {stack} does the rest.")
    say("To take its steps yourself, run pulumi login, or pulumi login --local, and then:")
    say()
    for command in written.commands:
        click.echo(command)


def _write_workflow(workflow: Workflow, project: Project) -> None:
    write_workflow(workflow)
    say(f"Wrote {os.path.relpath(workflow.path)}.")
    say_notes([], workflow_warnings(project))
