"""The resource group. Azure deletes all that is in a group with it, so Pulumi only ever reads or retains one.

The logical name is the same in all cases: the engine then lets go of a group that turns from managed to read.
"""

from dataclasses import dataclass
from typing import TypedDict

from lodger.azure import ids
from lodger.azure.deployed.state import GROUP_TYPE
from lodger.azure.resources import AzureKind, azure_native
from lodger.model.blueprint import Builder
from lodger.model.deferred import Input, Resource, apply, with_placeholder
from lodger.model.names import Names
from lodger.model.plan import Plan

KEY = "group"


@dataclass(frozen=True)
class FoundGroup:
    """Holds what the lookup of a group returned."""

    id: Input[str]
    location: str = ""
    tags: dict[str, str] | None = None
    #: The stack generated it, and the state holds no group, as after a destroy.
    needs_import: bool = False


class _CommonInputs(TypedDict):
    resource_group_name: Input[str]
    location: str
    tags: dict[str, str] | None


@dataclass(frozen=True)
class Site:
    """Says where the cluster's resources go."""

    group: Resource
    group_id: Input[str]
    #: The name is in lower case. Azure ignores the case, and a provider might take a new one for a move.
    group_name: Input[str]
    region: str
    tags: dict[str, str] | None

    @property
    def place(self) -> tuple[Input[str], str]:
        return (self.group_name, self.region)

    @property
    def common_inputs(self) -> _CommonInputs:
        """Every resource in the group gets these. Policies deny one whose first write lacks its tags."""
        return {"resource_group_name": self.group_name, "location": self.region, "tags": self.tags}

    def reference(self, written: Input[str], arm_type: str) -> Input[str]:
        """Returns the full id for one of the config's ids or short forms."""
        if not _is_short_form(written):
            return written.rstrip("/") if isinstance(written, str) else written
        return apply(_expand, written, arm_type, self.group_name, self.group_id)

    def stable_reference(self, written: Input[str], arm_type: str) -> Input[str]:
        """Gives every spelling of one resource the same text, to hash."""
        group = self.group_name if _is_short_form(written) else None
        return apply(lambda text, name: ids.comparable(ids.expand(text, arm_type, name) or text), written, group)


def _is_short_form(written: Input[str]) -> bool:
    return isinstance(written, str) and not written.startswith("/")


def _expand(written: str, arm_type: str, group_name: str, group_id: str) -> str:
    return ids.in_subscription(ids.expand(written, arm_type, group_name) or written, ids.subscription_of(group_id))


def owner_mark(plan: Plan) -> str:
    stack = plan.stack
    return f"{stack.project}/{stack.stack}/{stack.component}"[:240] + f"/{plan.names.suffix}"


def generated_name(plan: Plan) -> str:
    # The name holds the region, since a group cannot move, and the one in the previous region may stay.
    return Names("lodger", plan.names.suffix).make(plan.stack.stack.lower(), plan.region)


def add_group(builder: Builder, found: FoundGroup | None) -> Site:
    """`found` is None for a group that is missing, and for a generated one that the state holds."""
    plan = builder.plan
    named, tags = plan.spec.azure.resource_group, dict(plan.spec.tags) or None
    name = generated_name(plan) if named is None else named
    if found is None:
        marked = {**plan.spec.tags, ids.OWNER_TAG: owner_mark(plan)} if named is None else tags
        call = azure_native.resources.ResourceGroup(KEY, resource_group_name=name, location=plan.region, tags=marked)
        group = builder.add(call, retain_on_delete=True)
    elif found.needs_import:
        # It is imported as it is, since the engine refuses an import that differs. The next run sets the tags.
        call = azure_native.resources.ResourceGroup(
            KEY, resource_group_name=name, location=found.location, tags=found.tags
        )
        group = builder.add(call, retain_on_delete=True, import_=str(found.id))
    else:
        group = builder.add(azure_native.resources.ResourceGroup.get(KEY, found.id))
    # The id of a group that is read stays unknown in a preview, so the lookup's is used.
    group_id = found.id if found else with_placeholder(group.id, ids.group_id(str(name)))
    return Site(group, group_id, apply(str.lower, name), plan.region, tags)


KINDS = (
    AzureKind(
        token=GROUP_TYPE,
        noun="resource group",
        purpose="the resource group",
        unless="name an existing group (azure.resource_group)",
        cli=None,  # It is free, and `lodger down` deletes a generated one only if it is empty.
        api_version="2024-03-01",
    ),
)
