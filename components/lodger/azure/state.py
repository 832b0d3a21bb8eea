"""A VM's entry in an exported Pulumi state."""

from collections.abc import Mapping
from typing import Any

from lodger.plan.record import NodeRecord
from lodger.spec.layers import value_at

VM_TYPE = "azure-native:compute:VirtualMachine"


def as_refreshed(node: NodeRecord, vm: Mapping[str, Any]) -> NodeRecord:
    """A node's addresses never change."""
    return node


def identity_of(vm: Mapping[str, Any]) -> str | None:
    given = value_at(vm, ("inputs", "identity", "userAssignedIdentities"))
    return next((each for each in given or () if isinstance(each, str) and each.startswith("/")), None)
