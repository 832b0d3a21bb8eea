"""An instance's entry in an exported Pulumi state."""

from collections.abc import Mapping
from typing import Any

from lodger.plan.record import NodeRecord

VM_TYPE = "gcp:compute/instance:Instance"


def as_refreshed(node: NodeRecord, vm: Mapping[str, Any]) -> NodeRecord:
    cards = vm["outputs"].get("networkInterfaces")
    if not isinstance(cards, list) or not cards[0].get("accessConfigs"):
        return node
    address = cards[0]["accessConfigs"][0].get("natIp")
    # A stopped public node has no way in: its private address is not one.
    return node.model_copy(update={"public_ip": address} if address else {"public_ip": None, "private_ip": None})


def identity_of(vm: Mapping[str, Any]) -> None:
    """An instance has at most one service account, which is its default."""
