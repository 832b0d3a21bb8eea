"""Holds a blueprint against the stack's last state, before any write, so that no edit loses a data disk unsaid."""

from collections.abc import Iterator, Mapping
from typing import Any

import pulumi

from lodger import clouds
from lodger.errors import InputError, Problem
from lodger.plan.blueprint import Blueprint, DeclaredDisk
from lodger.plan.deferred import awaited
from lodger.plan.disks import TAKEN_UP, DiskFacts, ExistingDisk, change_problems, removal_problems, removal_warnings
from lodger.plan.entries import own_entries
from lodger.spec.models import CLOUD_NAMES, Cloud
from lodger.system.last_state import last_state
from lodger.system.outputs import value_of

_WITHOUT_STATE = "it cannot refuse an edit that loses a data disk. Look in the preview for one that is deleted"


def guard(blueprint: Blueprint, name: str, component: pulumi.ComponentResource) -> None:
    """Also has the blueprint adopt each kept disk that the state lacks, and refuses a new stack's `once_accepted`."""
    entries = list(_own_entries(name, _WITHOUT_STATE if blueprint.disks else None))
    # A state that cannot be read may be that of a running stack.
    if blueprint.plan.once_accepted and not entries and last_state(None) is not None:
        raise pulumi.RunError(str(InputError(blueprint.plan.once_accepted)))
    stored = {
        key: clouds.state(cloud).existing_disk(
            entry["id"], entry["inputs"] | entry["outputs"], bool(entry.get("retainOnDelete"))
        )
        for cloud, key, entry in entries
        if entry["type"] == clouds.state(cloud).DISK_TYPE
    }
    added = [each.disk for each in blueprint.disks if each.disk.key not in stored]
    provider, problems, warnings = clouds.provider(blueprint.plan.cloud), [], []
    for declared in blueprint.disks:
        old, new = stored.pop(declared.disk.key, None), awaited(declared.facts, value_of)
        if new and old is None and declared.disk.settings.keep:
            old = provider.find_disk(new, component)
            if old and old.user:
                problems.append(_in_use(declared, old))
            elif old:
                blueprint.adopt(declared.resource, old.id)
                warnings.append(_adoption(old.facts, new))
            else:
                warnings.append(f"{declared.disk.where}: {new.home} has no kept disk in {new.place}, so it is blank.")
        if new and old and (found := list(change_problems(declared.disk, old, new))):
            # The state is from before this run's refresh, and a person may have deleted the disk.
            has_moved = (old.facts.home, old.facts.place) != (new.home, new.place)
            problems += found if has_moved or provider.find_disk(old.facts, component) else ()
    if problems := list(dict.fromkeys([*problems, *removal_problems(blueprint.plan, stored, added)])):
        raise pulumi.RunError(str(InputError(problems)))
    for warning in (*dict.fromkeys(warnings), *removal_warnings(stored), *_without_script(blueprint, entries)):
        pulumi.log.warn(warning, component)


def _own_entries(name: str, or_else: str | None) -> Iterator[tuple[Cloud, str, Mapping[str, Any]]]:
    """On both clouds, since a switch deletes all that is on the other."""
    for cloud in CLOUD_NAMES:
        for key, entry in own_entries(last_state(or_else) or (), cloud, name):
            if not entry.get("delete"):
                yield cloud, key, entry


def _in_use(declared: DeclaredDisk, disk: ExistingDisk) -> Problem:
    return Problem(
        declared.disk.where,
        f"the kept disk {disk.facts.name} is attached to {disk.user}. Detach it. "
        "If it belongs to another stack of the same name, set a unique_id of your own.",
    )


def _adoption(old: DiskFacts, new: DiskFacts) -> str:
    growth = f" Run pulumi up once more to grow it to {new.gb} GB." if new.gb > old.gb else ""
    return f"The kept disk {old.name} {TAKEN_UP}, as it is.{growth}"


def _without_script(blueprint: Blueprint, entries: list[tuple[Cloud, str, Mapping[str, Any]]]) -> Iterator[str]:
    """Said once, in the run that first gives such a node a setting."""
    state = clouds.state(blueprint.plan.cloud)
    vms = {key: entry["inputs"] for _, key, entry in entries if entry["type"] == state.VM_TYPE}
    old = [key for key, inputs in vms.items() if not (state.boots_with_script(inputs) or state.settings_in(inputs))]
    if lacking := [key for key in old if key in blueprint.nodes_with_settings]:
        yield (
            f"{', '.join(lacking)}: made without the node script, which mounts disks, adds keys and stops a node. "
            "lodger run installs it, and lodger status says whether it is there."
        )
