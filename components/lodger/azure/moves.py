"""Changes of subscription or resource group that would lose something, or could not be taken back.

The engine would find these only half-way, or not at all. They are told from the last state, before any write.
"""

from collections.abc import Iterator

from lodger.azure import ids
from lodger.azure.group import KEY, NEXT_KEY, generated_name
from lodger.azure.references import groups_referred_to
from lodger.errors import Problem
from lodger.plan.model import Plan
from lodger.plan.stored import StoredCluster, StoredResource
from lodger.spec.layers import dotted


def stored_group(stored: StoredCluster) -> StoredResource | None:
    return stored.current.get(KEY) or stored.current.get(NEXT_KEY)


def subscription_problems(group: StoredResource, in_use: str | None) -> Iterator[Problem]:
    """The provider reads and deletes by the stored id, but creates and updates in the subscription in use."""
    own = ids.subscription_of(group.id)
    if in_use and in_use.lower() != own.lower():
        yield Problem(
            ids.SUBSCRIPTION_KEY,
            f"the cluster is in the subscription {own}, and the provider is set to {in_use}. Run: pulumi config set "
            f"{ids.SUBSCRIPTION_KEY} {own} (or give a provider of your own that subscription_id). To move the "
            "cluster, run pulumi destroy first.",
        )


def group_warnings(plan: Plan, stored: StoredCluster) -> Iterator[str]:
    last = stored_group(stored)
    if last and last.stays and plan.spec.azure.resource_group is None and ids.group_of(last.id) == generated_name(plan):
        yield (
            f"azure.resource_group: is no longer set, so destroy will delete '{generated_name(plan)}' with all that is "
            "in it, kept disks included. To prevent that, name the group again and run pulumi up."
        )


def group_problems(plan: Plan, stored: StoredCluster) -> Iterator[Problem]:
    named = plan.spec.azure.resource_group
    if not isinstance(named, str | None):
        return
    target = (named or generated_name(plan)).lower()
    # The stack's own groups, which go with all that is in them once the cluster has left.
    owned = {ids.group_of(each.id): each for each in stored.resources if each.key == KEY and not each.stays}
    vms_elsewhere = [
        each for each in stored.resources if each.kind == "VirtualMachine" and ids.group_of(each.id) != target
    ]
    where = "azure.resource_group" if named or not owned else "region"

    if target in owned and owned[target].is_superseded:
        unprotect = "pulumi state unprotect --all, and then " * any(each.is_protected for each in stored.resources)
        yield Problem(
            where,
            f"a move out of the group '{target}' failed half-way, and the engine will delete that group whatever the "
            f"config says. Copy what you need from any nodes that are still in it. Then run {unprotect}pulumi "
            "destroy, or put the other settings back and finish the move.",
        )
    elif protected := [vm for vm in vms_elsewhere if vm.is_protected or plan.spec.protect]:
        yield Problem(
            "protect",
            f"the move from the group '{ids.group_of(protected[0].id)}' to '{target}' would replace protected nodes. "
            "Take the change back. To move and lose their disks, first run pulumi up with protect: false and no "
            "other change.",
        )
    for path, group in groups_referred_to(plan):
        if group != target and group in owned:
            yield Problem(
                dotted(path),
                f"lies in the group '{group}', which this stack generated and would now delete with all that is in "
                f"it. Set azure.resource_group to {group}, and run pulumi up. From then on that group stays.",
            )
