import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click

from lodger.cli.options import TERMINAL, stack_options
from lodger.errors import LodgerError
from lodger.jobs.request import with_current_key
from lodger.jobs.ssh import locate_node, open_client, tend_mounts
from lodger.planner.ssh_config import render, route
from lodger.stack import state
from lodger.stack.state import find_deployment


class _WithRemoteCommand(click.Command):
    """Splits at `--` itself, since click would take the command's first word for NODE."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        command = args[split + 1 :]
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


@click.command(cls=_WithRemoteCommand)
@stack_options
@click.argument("node", required=False)
@click.option("-L", "forwards", multiple=True, metavar="PORT:HOST:PORT", help="Forward a local port, as ssh does.")
@click.option("-t", "terminal", is_flag=True, help="Allocate a terminal for COMMAND.")
@click.option("--config", "print_config", is_flag=True, help="Print the SSH config, including queued pools' nodes.")
def ssh(
    stack: str,
    cluster: str | None,
    node: str | None,
    forwards: tuple[str, ...],
    terminal: bool,
    print_config: bool,
    command: list[str],
) -> None:
    """NODE is POOL-INDEX, a pool or a VM's name. The default is the head node. If COMMAND is one argument, the node's
    shell interprets it. Several arguments are passed on unchanged. Exits with the status of ssh.
    """
    record = with_current_key(find_deployment(Path.cwd(), stack, cluster), TERMINAL)
    if print_config:
        click.echo(render(state.survey(record).record if record.queued_pools else record), nl=False)
        return
    record, chosen = locate_node(record, node)
    if route(record, chosen) is None:
        raise LodgerError(f"{chosen.key} has no address. Run: lodger start {stack}")
    tend_mounts(record, chosen)
    options = [*(f"-L{forward}" for forward in forwards), *(["-t"] if terminal else [])]
    remote = [shlex.join(command)] if len(command) > 1 else command
    with (
        open_client(record) as client,
        subprocess.Popen([*client.command, *options, "--", chosen.name, *remote]) as run,
    ):
        # Ctrl-C is for ssh alone.
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = run.wait()
        signal.signal(signal.SIGINT, before)
    sys.exit(status if status >= 0 else 128 - status)
