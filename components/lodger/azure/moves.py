"""Changes of subscription or resource group that would lose something, or could not be taken back.

The engine would find these only half-way, or not at all. They are told from the last state, before any write.
"""

from collections.abc import Iterator

from lodger.azure import ids
from lodger.azure.group import KEY, generated_name
from lodger.azure.state import GROUP_TYPE, VM_TYPE
from lodger.errors import Problem
from lodger.plan.model import Plan
from lodger.plan.stored import StoredCluster, StoredResource


def stored_group(stored: StoredCluster) -> StoredResource | None:
    return stored.current.get(KEY) or next(iter(stored.of_type(GROUP_TYPE)), None)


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


def protection_problems(plan: Plan, stored: StoredCluster) -> Iterator[Problem]:
    named = plan.spec.azure.resource_group
    if not isinstance(named, str | None):
        return
    target = (named or generated_name(plan)).lower()
    elsewhere = (each for each in stored.resources if each.type == VM_TYPE and ids.group_of(each.id) != target)
    if protected := [vm for vm in elsewhere if vm.is_protected or plan.spec.protect]:
        yield Problem(
            "protect",
            f"the move from the group '{ids.group_of(protected[0].id)}' to '{target}' would replace protected nodes. "
            "Take the change back. To move and lose their disks, first run pulumi up with protect: false and no "
            "other change.",
        )
