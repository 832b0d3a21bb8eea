"""A user with no Pulumi login, whose clouds are the sandbox's and whose nodes are the loopback servers."""

import os
import shlex
import sys
from contextlib import contextmanager

from jobs.loopback import SYSTEM_PATH, USER
from lodger.config.project import Project, write_project
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.runner import Sandbox
from lodger.sandbox.services import serve
from lodger.sandbox.workspace import find_pulumi

_PULUMIS = ("PULUMI_HOME", "PULUMI_SKIP_UPDATE_CHECK", "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION")


@contextmanager
def account(loopback, addresses, conditions=None, user=USER):
    """Empties the project's folder. Yields the clouds and the variables for `loopback.lodger`.

    Each public address that the cloud hands out is the next of `addresses`.
    """
    for file in (*loopback.project.iterdir(), *loopback.bin.iterdir()):
        file.unlink()
    write_project(loopback.folder / "unused")
    sandbox = Sandbox(Project.require(loopback.folder / "unused"))
    with sandbox.open(None, conditions or Conditions()) as world, serve(world, sandbox.folder) as services:
        for client in ("az", "gcloud"):
            (loopback.bin / client).symlink_to(sandbox.folder / "bin" / client)
        # The clouds refuse root as a node's login, and tests may run as root.
        loopback.program("ssh", f'exec /usr/bin/ssh -l {shlex.quote(user)} "$@"')
        private_address = world.store.new_address
        world.store.new_address = lambda *, public: next(addresses) if public else private_address(public=False)
        own = sandbox.workspace.environment()
        path = os.pathsep.join(map(str, (loopback.bin, find_pulumi().parent, SYSTEM_PATH)))
        variables = {name: own[name] for name in _PULUMIS} | {"PULUMI_IGNORE_AMBIENT_PLUGINS": "true"}
        if loopback.preloaded:
            variables["PYTHONPATH"] = str(loopback.preloaded)
        yield world, {**services, **variables, "PATH": path, "USER": USER, "PULUMI_PYTHON_CMD": sys.executable}
