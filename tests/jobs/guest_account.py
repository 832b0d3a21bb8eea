"""A Contributor's Azure in one network of its own: the sandbox, Azurite, and a node that follows the sandbox's VM."""

import argparse
import os
import shlex
import sys
from base64 import b64decode
from contextlib import contextmanager
from itertools import repeat
from unittest.mock import patch

from jobs.account import account
from jobs.isolated import USER, Node, inside
from jobs.services import PROGRAMS, sign_as_az_does
from lodger.node.upkeep.service import fingerprint
from lodger.sandbox.azure.cloud import Azure
from lodger.sandbox.azure.kinds import VM
from lodger.sandbox.conditions import Conditions
from support.common import ROOT

GROUP = "my-rg"
#: Where the node has a folder that outlives its restarts, in place of a data disk.
DISK = "/srv/data"
_MOUNT_DISK = f"""
mount -t tmpfs none /srv && mkdir -p {DISK} /mnt/disk && chown {USER} /mnt/disk && mount --bind /mnt/disk {DISK}
"""


@contextmanager
def contributor(loopback, network, services, **node_variables):
    """Yields the clouds, the node, and the variables of the user's shell."""
    services.mirror()
    services.azurite()
    trust = services.trust
    node = Node(loopback, **{**trust, "boot": trust["boot"] + _MOUNT_DISK}, **node_variables)
    node.program("nvidia-smi", "echo GPU 0: mock")
    roles = Conditions(roles=[f"Contributor@{GROUP}"])
    with inside(network), account(loopback, repeat(node.address), roles, USER) as (world, variables):
        world.azure().seed(world.azure().group_id(GROUP))
        _add_storage_commands(loopback, services)
        with _following_the_vm(world, node):
            yield world, node, variables


@contextmanager
def _following_the_vm(world, node):
    """The node reports the settings that the VM was made with, and boots when az starts the VM."""
    put, act = world.store.put, Azure.act_on_vm

    def put_and_report(record):
        if record.type == VM:
            node.script_reports(fingerprint=fingerprint(b64decode(record.inputs["userData"]).decode()))
        return put(record)

    def act_and_boot(cloud, id_, action, power_state=None):
        vm = act(cloud, id_, action, power_state)
        if power_state == "running" and node.process.poll() is not None:
            node.start()
        return vm

    with patch.object(world.store, "put", put_and_report), patch.object(Azure, "act_on_vm", act_and_boot):
        yield


def _add_storage_commands(loopback, services):
    """The sandbox's az knows neither a login nor storage."""
    sandboxes = (loopback.bin / "az").resolve()
    (loopback.bin / "az").unlink()
    settings = {
        "PYTHONPATH": ROOT / "tests",
        "RCLONE_CONFIG": services.folder / "rclone.conf",
        "SSL_CERT_FILE": services.certificate,
    }
    own = shlex.join(["env", *(f"{name}={value}" for name, value in settings.items()), sys.executable, "-m", __name__])
    loopback.program("az", f'case $1 in login) ;; storage) exec {own} "$@" ;; *) exec {sandboxes} "$@" ;; esac')


def _az_storage(arguments):
    """Azurite has its account from the start, so creating that does nothing."""

    def options(*names):
        parser = argparse.ArgumentParser()
        for name in names:
            parser.add_argument(f"--{name}", required=True, choices=only.get(name))
        return parser.parse_args(arguments[3:])

    def rclone(*words):
        os.execv(PROGRAMS / "rclone", ["rclone", *words])

    only = {"account-name": ["acct"], "resource-group": [GROUP], "auth-mode": ["key"]}
    match arguments[1:3]:
        case ["account", "create"]:
            options("name", "resource-group", "location", "sku")
        case ["container", "create"]:
            rclone("mkdir", f"azure:{options('account-name', 'name', 'auth-mode').name}")
        case ["blob", "download"]:
            given = options("account-name", "container-name", "name", "file", "auth-mode")
            rclone("copyto", f"azure:{given.container_name}/{given.name}", given.file)
        case _:
            sign_as_az_does(arguments)


if __name__ == "__main__":
    _az_storage(sys.argv[1:])
