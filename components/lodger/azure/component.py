"""The `AzureCluster` component."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pulumi
from pulumi_azure_native import resources

from lodger.azure.blueprint import build
from lodger.azure.group import OWNER_TAG, FoundGroup
from lodger.azure.stored_group import stored_group_names
from lodger.component import Cluster, ClusterArgs, plan_for
from lodger.plan.blueprint import Blueprint
from lodger.plan.record import COMPONENT_TYPES


class AzureCluster(Cluster):
    """A cluster on Azure. A named resource group is read with `ResourceGroup.get` and never deleted.

    `review` sees the blueprint before anything is declared, and may raise to stop the run.
    """

    def __init__(
        self,
        name: str,
        args: ClusterArgs,
        opts: pulumi.ResourceOptions | None = None,
        *,
        review: Callable[[Blueprint], None] | None = None,
    ) -> None:
        plan = plan_for("azure", name, args)
        super().__init__(COMPONENT_TYPES["azure"], name, None, opts)
        group = self._find_group(plan.spec.azure.resource_group)
        if group and group.was_generated_by(plan):
            group = _against_state(group, name)
        blueprint = build(plan, group)
        if review:
            review(blueprint)
        self._declare(name, blueprint)

    def _find_group(self, name: Any) -> FoundGroup | None:
        if name is None:
            return None
        options = pulumi.InvokeOptions(parent=self)
        if not isinstance(name, str):
            # An Output names a group of the caller's, which exists once it resolves.
            return FoundGroup(resources.get_resource_group_output(resource_group_name=name, opts=options).id)
        try:
            group = resources.get_resource_group(resource_group_name=name.lower(), opts=options)
        except Exception as error:  # The SDK raises no narrower type.
            if "ResourceGroupNotFound" in str(error):
                return None
            raise pulumi.RunError(_lookup_failure(name, str(error))) from None
        if not group.id:
            raise pulumi.RunError(
                f"azure.resource_group: '{name}' cannot be looked up while the provider's settings are unknown. "
                "Pass the name as an Output, or create what the provider depends on first."
            )
        return FoundGroup(group.id, group.name or name, group.location, dict(group.tags or {}))


def _against_state(group: FoundGroup, component: str) -> FoundGroup:
    """A generated group that is named outlives destroy with its tag, and the next up must not try to create it."""
    stored = stored_group_names(component)
    if stored and group.name.lower() not in stored:
        raise pulumi.RunError(
            f"azure.resource_group: this stack generated '{group.name}' and has since moved to '{stored[0]}'. If that "
            "move failed half-way, the engine will delete the old group whatever the config says: finish the move, "
            f"or destroy the stack. Only if the move finished, remove the group's tag {OWNER_TAG} to use it again."
        )
    return replace(group, needs_adopting=stored == [])


def _lookup_failure(name: str, error: str) -> str:
    if "Status=403" in error or "AuthorizationFailed" in error:
        return (
            f"azure.resource_group: '{name}' does not exist, or you hold no role on it. Check the name and the "
            "subscription, or ask an administrator for a role. See: lodger permissions"
        )
    return f"azure.resource_group: '{name}' cannot be looked up. Are you logged in (az login)? {error}"
