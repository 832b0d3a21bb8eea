"""Holds a blueprint against the stack's last state, before any write, so that no edit loses a data disk unsaid."""

from collections.abc import Sequence

import pulumi

from lodger.errors import Finding, Severity, Topic
from lodger.model import clouds
from lodger.model.blueprint import Blueprint, DeclaredDisk
from lodger.model.deferred import awaited
from lodger.model.disks import DiskFacts, ExistingDisk, change_problems, removal_problems, removal_warnings
from lodger.model.stored import StoredState
from lodger.settings.models import CLOUD_NAMES
from lodger.system.outputs import value_of


def guard(blueprint: Blueprint, state: StoredState, component: pulumi.ComponentResource) -> list[Finding]:
    """Also has the blueprint adopt each kept disk that the state lacks."""
    # On both clouds, since a switch deletes all that is on the other.
    stored = {
        each.key: clouds.state(cloud).existing_disk(each.id, {**each.inputs, **each.outputs}, each.is_retained)
        for cloud in CLOUD_NAMES
        for each in state.cluster(blueprint.plan.stack.component, cloud).of_type(clouds.state(cloud).DISK_TYPE)
    }
    added = [each.disk for each in blueprint.disks if each.disk.key not in stored]
    provider, problems, warnings = clouds.provider(blueprint.plan.cloud), group_problems(blueprint, state), []
    problems += _protection_problems(blueprint, state)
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
                blank = f"{new.home} has no kept disk in {new.place}, so it is blank."
                warnings.append(Finding(declared.disk.where, blank, Severity.WARNING, Topic.KEPT_DISK))
        if new and old and (found := list(change_problems(declared.disk, old, new))):
            # The state is from before this run's refresh, and a person may have deleted the disk.
            has_moved = (old.facts.home, old.facts.place) != (new.home, new.place)
            problems += found if has_moved or provider.find_disk(old.facts, component) else ()
    problems += removal_problems(blueprint.plan, stored, added)
    return problems or [*warnings, *(Finding("", each, Severity.WARNING) for each in removal_warnings(stored))]


def group_problems(blueprint: Blueprint, state: StoredState) -> list[Finding]:
    """Earlier releases did not retain a generated group. An `up` marks it, but only one that stays in that group."""
    stack = blueprint.plan.stack
    return [
        Finding(
            "azure.resource_group",
            f"Pulumi would delete the generated group '{each.cloud_name}', with all that anyone has put in it. To mark "
            f"it to stay, {'first run pulumi up with the earlier settings, or ' * (not each.is_superseded)}"
            f"run: lodger launch {stack.stack}",
        )
        for cloud in CLOUD_NAMES
        for each in state.cluster(stack.component, cloud).resources
        if each.type in clouds.state(cloud).GROUP_TYPES
        and not each.stays
        and (each.is_superseded or each.cloud_name.lower() != blueprint.group)
    ]


def _protection_problems(blueprint: Blueprint, state: StoredState) -> list[Finding]:
    """The engine heeds `protect` only once it is stored, and so never for what the same edit removes."""
    plan, declared = blueprint.plan, {each.call.key for each in blueprint.declarations}
    removed = [
        each.key
        for cloud in CLOUD_NAMES
        for type_ in (*clouds.state(cloud).COMPUTE_TYPES, clouds.state(cloud).DISK_TYPE)
        for each in state.cluster(plan.stack.component, cloud).of_type(type_)
        if each.key not in declared and not each.is_protected
    ]
    return [protected_loss(removed)] if plan.spec.protect and removed else []


def protected_loss(names: Sequence[str]) -> Finding:
    return Finding(
        "protect",
        f"is true, and this change would delete {', '.join(names)}. Take the change back, or set protect to false.",
    )


def _in_use(declared: DeclaredDisk, disk: ExistingDisk) -> Finding:
    return Finding(
        declared.disk.where,
        f"the kept disk {disk.facts.name} is attached to {disk.user}. Detach it. "
        "If it belongs to another stack of the same name, set a unique_id of your own.",
    )


def _adoption(old: DiskFacts, new: DiskFacts) -> Finding:
    growth = f" Run pulumi up once more to grow it to {new.gb} GB." if new.gb > old.gb else ""
    text = f"The kept disk {old.name} is taken up again, as it is.{growth}"
    return Finding("", text, Severity.WARNING, Topic.ADOPTED_DISK)
