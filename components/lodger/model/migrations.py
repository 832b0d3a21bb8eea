"""What keeps a stored stack's resources from being replaced or changed by an upgrade. GCP has more of its own."""

import json
from collections.abc import Callable
from dataclasses import replace

from lodger.model.catalog import Machine
from lodger.model.node_script import LOADER_MARK
from lodger.model.plan import ExistingPool
from lodger.node.loader import INSTALLER


def immutable_inputs(*released: object, **added: object) -> tuple[object, ...]:
    """Returns the inputs that a cloud cannot change in place, to hash into a name.

    Any change to `released` replaces every running resource, so a new input goes in by keyword. It joins the hash
    only when it is set, which means truthy. A stack that omits the setting thus keeps its names.
    """
    return (*released, *((name, value) for name, value in sorted(added.items()) if value))


def spelled_as_deployed(machine: Machine, typed: str | None, old: ExistingPool) -> Machine:
    """The name is in hashes, and a VM may have it in the letter case in which it was typed."""
    return replace(machine, name=old.machine) if typed == old.machine else machine


def late_installer(current: Callable[[], str], boot_data: str, settings: str) -> str | None:
    """Returns the installer that a running node's settings need. A stored one stays, so an upgrade changes no node."""
    stored: str | None = json.loads(settings or "{}").get(INSTALLER)
    return stored or (current() if LOADER_MARK in boot_data else None)
