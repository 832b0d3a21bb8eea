"""What can happen to a stack in the sandbox besides its owner's commands."""

import shutil
import subprocess
from contextlib import contextmanager

from lodger.sandbox.conditions import Conditions
from lodger.sandbox.runner import Outcome
from lodger.sandbox.services import serve
from lodger.sandbox.store import Record
from lodger.sandbox.workspace import find_pulumi
from support.engine import YES

_FAILING_EXPORT = """#!/bin/sh
if [ "$1 $2" = "stack export" ]; then
    echo >> "$0.reads"
    [ "$(wc -l < "$0.reads")" -gt {after} ] && {{ echo "error: the backend does not answer" >&2; exit 255; }}
fi
exec {pulumi} "$@"
"""


@contextmanager
def failing_state_reads(stack, after=0):
    """Every `pulumi stack export` fails, once `after` of them have worked."""
    program = stack.sandbox.folder / "bin" / "pulumi"
    program.write_text(_FAILING_EXPORT.format(after=after, pulumi=find_pulumi()))
    program.chmod(0o755)
    try:
        yield
    finally:
        program.unlink()
        program.with_suffix(".reads").unlink(missing_ok=True)


@contextmanager
def in_a_fresh_clone(stack):
    """The same stack file and the same cloud, with a state of its own."""
    state = stack.sandbox.folder / "state"
    aside = state.rename(state.with_name("state-aside"))
    try:
        yield
    finally:
        shutil.rmtree(state)
        aside.rename(state)


def add_storage_account(stack, group):
    """Somebody else's, beside the stack's resources. Returns its id."""
    id_ = f"{group.id}/providers/Microsoft.Storage/storageAccounts/results"
    with stack.world() as world:
        world.store.put(Record(id_, "existing", parent=group.key, foreign=True))
    return id_


class Meanwhile:
    """Acts while a command waits for its answer. That command holds the sandbox, so a `Stack` cannot."""

    def __init__(self, stack, environment):
        self._stack, self._workspace, self._environment = stack, stack.sandbox.workspace, environment

    def write(self, cluster):
        self._workspace.write_stack_file(self._stack.name, {"lodger:cluster": cluster})

    def up_with(self, cluster):
        """A second person's, who shares the backend and has a stack file of their own."""
        file = self._workspace.mirrored_project().stack_path(self._stack.name)
        mine = file.read_bytes()
        self.write(cluster)
        command = ["pulumi", "up", *YES, "--stack", self._stack.name, "--non-interactive"]
        done = subprocess.run(command, cwd=self._workspace.mirror, env=self._environment, capture_output=True)
        file.write_bytes(mine)
        return done.returncode == 0


def agreeing_late(stack, command, act):
    """Runs one of Lodger's commands, and calls `act` with a `Meanwhile` between its question and the yes.

    The outcome's stdout is all that the command printed up to the question. Its stderr and calls are the rest.
    An edit by `act` lasts only as long as the command.
    """
    sandbox = stack.sandbox
    with sandbox.open(stack.name, Conditions(**stack.conditions)) as world, serve(world, sandbox.folder) as more:
        environment = sandbox.workspace.environment() | more
        file = sandbox.workspace.mirrored_project().stack_path(stack.name)
        as_found = file.read_bytes()
        arguments = ["lodger", command, stack.name, *["--no-run"] * (command == "launch")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(arguments, cwd=sandbox.workspace.mirror, env=environment, bufsize=0, **pipes) as process:
            shown = b""
            while b"[y/N]" not in shown and (part := process.stdout.read(4096)):
                shown += part
            if b"[y/N]" in shown:
                act(Meanwhile(stack, environment))
            earlier = len(world.store.calls)
            rest = process.communicate(b"y\n")[0]
        file.write_bytes(as_found)
    assert b"Traceback" not in shown + rest, (shown + rest).decode()
    return Outcome(process.returncode, shown.decode(), rest.decode(), world.store.calls[earlier:], [])
