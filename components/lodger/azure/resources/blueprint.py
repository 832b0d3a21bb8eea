"""Everything that a cluster on Azure consists of."""

import shlex
from collections.abc import Callable

from lodger.azure import ids
from lodger.azure.deployed.state import PreviousState
from lodger.azure.resources import auto_stop, disks, group, identity, network, nodes
from lodger.azure.resources.group import FoundGroup
from lodger.model import clouds
from lodger.model.blueprint import AdminStep, Blueprint, Builder, cluster_record
from lodger.model.deferred import apply
from lodger.model.plan import Plan
from lodger.settings.layers import KeyPath, dotted

#: Each type comes before those that it uses, so that leftovers can be deleted in this order.
KINDS = {kind.name: kind for module in (auto_stop, nodes, disks, network, identity, group) for kind in module.KINDS}
ENCRYPTION_AT_HOST = ("azure", "encryption_at_host")


def build(plan: Plan, found_group: FoundGroup | None, previous: PreviousState | None = None) -> Blueprint:
    previous = previous or PreviousState()
    builder = Builder(plan)
    site = group.add_group(builder, found_group)
    vnet = network.add_network(builder, site)
    node_identity = identity.add_identity(builder, site, previous.principals)
    pools = {pool.name: nodes.PoolBuilder(builder, site, vnet, node_identity, pool, previous) for pool in plan.pools}
    records = [pools[node.pool.name].add_node(node) for node in plan.nodes]
    for purchase_plan in sorted({pool.settings.image_plan or "" for pool in plan.pools} - {""}):
        publisher, offer, name = purchase_plan.split(":")
        line = "az vm image terms accept " + shlex.join(["--publisher", publisher, "--offer", offer, "--plan", name])
        builder.admin_steps.append(AdminStep("The accepted terms of the nodes' Marketplace image", line))
    for path, line in registrations(plan).items():
        builder.admin_steps.append(AdminStep(f"The registration that {dotted(path)} needs", line))
    return builder.finish(apply(cluster_record, plan, records), vnet.subnet_id, node_identity, site.group_name)


def register_line(namespace: str) -> str:
    return f"az provider register --namespace {namespace}"


def registrations(plan: Plan) -> dict[KeyPath, str]:
    """Returns what the subscription must have turned on, as an administrator's line for each setting."""
    lines: dict[KeyPath, str] = {}
    if plan.spec.auto_stop.at:
        lines["auto_stop", "at"] = register_line("Microsoft.DevTestLab")
    if plan.spec.azure.encryption_at_host:
        lines[ENCRYPTION_AT_HOST] = (
            "az feature register --namespace Microsoft.Compute --name EncryptionAtHost "
            f"&& {register_line('Microsoft.Compute')}"
        )
    return lines


class AzureResources(clouds.Resources):
    KINDS = KINDS

    def build_offline(self, plan: Plan, is_absent: Callable[[str], bool]) -> Blueprint:
        named = plan.spec.azure.resource_group
        is_missing = named is None or (isinstance(named, str) and is_absent(named))
        return build(plan, None if is_missing else FoundGroup(apply(ids.group_id, named)))


RESOURCES = AzureResources()
