"""Which resource group the stack's last state holds for a component."""

import pulumi

from lodger.azure.group import KEY
from lodger.plan.record import COMPONENT_TYPES


def stored_group_names(component: str) -> list[str] | None:
    """In lower case: none, or one. None when the engine does not tell, for this call is not a stable one."""
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    ending = f"{COMPONENT_TYPES['azure']}$azure-native:resources:ResourceGroup::{component}-{KEY}"
    try:
        stored = pulumi.runtime.invoke("pulumi:pulumi:readStackResourceOutputs", {"stackName": stack}).value["outputs"]
        return [each["outputs"]["name"].lower() for urn, each in stored.items() if urn.endswith(ending)]
    except Exception:  # The SDK raises no narrower type.
        return None
