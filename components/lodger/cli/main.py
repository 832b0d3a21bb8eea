"""The entry point. Each command is imported when it is used, so that the others start fast."""

import inspect
import io
import logging
import sys
from importlib import import_module

import click

from lodger.errors import LodgerError
from lodger.system.programs import collect_rarely, look_in_pulumi_folder

#: Each is the function of its name in this module. Its help is this line, and then its docstring.
_COMMANDS = {
    "launch": ("launch", "Create a cluster where there is capacity, and run its task."),
    "down": ("down", "Destroy a stack's resources, and list what is left."),
    "init": ("init", "Write a stack file, and a Pulumi project if there is none."),
    "show": ("describe", "Show a cluster's settings, cost and warnings, offline."),
    "permissions": ("describe", "List the permissions that a cluster needs, offline."),
    "rehearse": ("sandbox", "Create and destroy a cluster in a new sandbox."),
    "sandbox": ("sandbox", "Run a Pulumi or Lodger command against mock clouds."),
    "machines": ("describe", "List the machine types that Lodger can choose."),
    "status": ("nodes", "Show the nodes, and whether each is ready."),
    "ssh": ("jobs", "Log in to a node, or run a command on it."),
    "run": ("jobs", "Run the task on the nodes, as a job."),
    "jobs": ("jobs", "List the jobs on the nodes."),
    "logs": ("jobs", "Print a job's output."),
    "cancel": ("jobs", "Stop a job."),
    "stop": ("nodes", "Stop the nodes, and keep their boot and data disks."),
    "start": ("nodes", "Start stopped nodes again."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, summary = _COMMANDS[cmd_name]
        command: click.Command = getattr(import_module(f"lodger.cli.{module}"), cmd_name)
        command.help = f"{summary}\n\n{inspect.getdoc(command.callback) or ''}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A job may print what the terminal's encoding lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
        logging.basicConfig(format="warning: %(message)s")
        collect_rarely()
        look_in_pulumi_folder()
        try:
            super().invoke(ctx)
        except LodgerError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(error.exit_status)
        except OSError as error:
            if not error.filename:
                raise
            click.echo(f"error: {error.filename}: {error.strerror}.", err=True)
            sys.exit(LodgerError.exit_status)


@click.group("lodger", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lodger")
def main() -> None:
    """CPU and GPU clusters for Azure and GCP accounts where you have few permissions.

    `launch` and `down` run Pulumi for you. Plain `pulumi up` and `pulumi destroy` work on the same stacks.
    """
