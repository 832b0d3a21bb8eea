"""The first half of `lodger launch`: a stack file, a Pulumi CLI, a backend and a stack, where each is missing."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lodger.cli.options import agrees, say
from lodger.cli.progress import Progress
from lodger.config.project import Project, reads_stack_config
from lodger.config.stack_config import CLUSTER, FROM
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError, Severity, select
from lodger.launch import environment, new_stack
from lodger.launch.environment import INSTALL_PAGE, install_cli, provide_backend
from lodger.launch.new_stack import prepare, write
from lodger.launch.revision import revise
from lodger.model import clouds
from lodger.settings.layers import value_at
from lodger.stack import state
from lodger.stack.engine import Engine
from lodger.system import programs


def write_new_stack(stack: str, target: Target, ranges: Sequence[str], progress: Progress) -> bool:
    """Does what `init` does, unless the stack file describes a cluster already."""
    folder = Path.cwd()
    project = Project.find(folder)
    if project and not reads_stack_config(project):
        raise InputError.at(
            str(project.root),
            f"has a program of your own, and launch needs one that reads {CLUSTER}. Run pulumi up, then lodger run.",
        )
    if project and project.stack_path(stack).exists() and {CLUSTER, FROM} & project.config(stack).values.keys():
        return False
    if not (target.files or target.sets):
        if project and project.stacks() and not project.stack_path(stack).exists():
            project.read_stack(stack)  # Raises, with the nearest name.
        raise InputError.at(stack, "is a new stack, so say what it holds: pass --from FILE or --set KEY=VALUE.")
    new = prepare(stack, target, ranges, folder, force=False)
    written = write(new, folder)
    say(f"Wrote {', '.join(os.path.relpath(path, folder) for path in written.paths)}.")
    key_notes = [f"the nodes take the key in {new.key_file}."] if new.key_file else []
    progress.notes([*new.notes, *written.notes, *key_notes], new.warnings)
    return True


def revise_stack(project: Project, stack: str, target: Target, ranges: Sequence[str], progress: Progress) -> None:
    path = project.stack_path(stack)
    before = path.read_bytes()
    findings = revise(project, stack, target, ranges, Path.cwd())
    progress.notes(*(map(str, select(findings, each)) for each in (Severity.NOTE, Severity.WARNING)))
    if path.read_bytes() != before:
        say(f"Edited {os.path.relpath(path)}.")


@contextmanager
def undoing_edits(project: Project, stack: str) -> Iterator[Callable[[], None]]:
    """An edit that nobody agreed to must not wait in the file for the next `pulumi up`.

    Yields a function to call after each edit. A file that anyone else has edited since is left as it is.
    """
    path = project.stack_path(stack)
    versions = [path.read_bytes()]
    try:
        yield lambda: versions.append(path.read_bytes())
    except BaseException:
        if versions[-1] != versions[0] and path.is_file() and path.read_bytes() == versions[-1]:
            path.write_bytes(versions[0])
            say(f"Put {os.path.relpath(path)} back as it was.")
        elif versions[-1] != versions[0]:
            say(f"{os.path.relpath(path)} has changed since this command edited it, so that edit stays.")
        raise


def provide_key(project: Project, stack: str, progress: Progress, *, yes: bool) -> None:
    plan = Target(stack).load(project.root).plan
    if plan.public_keys or not clouds.rules(plan.cloud).needs_key(plan.spec):
        return
    if new_stack.find_public_key(plan.cloud, plan.spec.ssh.private_key) is None:
        if not (yes or agrees("You have no SSH key that this cloud takes. Make one in ~/.ssh?")):
            raise InputError.at("ssh.public_key", "is required. Pass --set ssh.public_key='ssh-ed25519 AAAA...'")
        say(f"Made the key {new_stack.make_key(may_ask=sys.stdin.isatty() and not yes)}.")
    if found := new_stack.find_public_key(plan.cloud, plan.spec.ssh.private_key):
        revise_stack(project, stack, Target(sets=[f"ssh.public_key={found[1]}"]), (), progress)


def open_stack(project: Project, stack: str, progress: Progress) -> Engine:
    _provide_cli()
    venv = value_at(project.settings, ("runtime", "options", "virtualenv"))
    if isinstance(venv, str) and not (project.root / venv).exists():
        environment.link_environment(project.root / venv)
    elif isinstance(venv, str) and not environment.has_lodger(project.root / venv):
        raise LodgerError(f"Pulumi runs the program in {venv}, which lacks Lodger. Install it there, or delete {venv}.")
    if note := provide_backend(project):
        progress.note(note)
    had_passphrase = state.is_given() or state.salt_of(project, stack)
    engine = Engine.select(project, stack, progress, create=True)
    if not had_passphrase and state.salt_of(project, stack):
        progress.note(
            "The stack holds no secret, so its passphrase is empty. Lodger's commands never ask for it. When plain "
            f"pulumi does, press Enter, or first run: export {state.VARIABLE}="
        )
    return engine


def _provide_cli() -> None:
    """--yes does not answer this, since it runs a script from the internet."""
    if programs.is_installed("pulumi"):
        return
    folder = programs.pulumi_folder()
    if not agrees(f"The Pulumi CLI is not installed. Run Pulumi's installer from get.pulumi.com, into {folder}?"):
        raise LodgerError(f"The Pulumi CLI is needed. Install it ({INSTALL_PAGE}), and run this command again.")
    install_cli()
    say(f"Installed Pulumi. To run it yourself, add {folder / 'bin'} to PATH.")
