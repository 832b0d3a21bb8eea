"""What Lodger asks of Azure's Pulumi provider before it declares a cluster."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pulumi
from pulumi_azure_native import resources

from lodger.azure import blueprint
from lodger.azure.group import FoundGroup
from lodger.azure.ids import OWNER_TAG
from lodger.azure.preflight import connect as connect
from lodger.azure.stored_group import stored_group_names
from lodger.plan.blueprint import Blueprint
from lodger.plan.deferred import Input
from lodger.plan.model import Plan
from lodger.spec.layers import Layer


def defaults(given: Mapping[str, Any], component: pulumi.Resource) -> list[Layer]:
    return []


def build(plan: Plan, name: str, component: pulumi.Resource) -> Blueprint:
    group = _find_group(plan.spec.azure.resource_group, component)
    if group and group.was_generated_by(plan):
        group = _against_state(group, name)
    return blueprint.build(plan, group)


def _find_group(name: Input[str] | None, component: pulumi.Resource) -> FoundGroup | None:
    if name is None:
        return None
    options = pulumi.InvokeOptions(parent=component)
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
