"""Everything that a cluster on Azure consists of."""

import shlex
from collections.abc import Callable

from lodger.azure import ids
from lodger.azure.access.permissions import registrations
from lodger.azure.deployed.state import Earlier
from lodger.azure.resources.group import FoundGroup, add_group
from lodger.azure.resources.identity import add_identity
from lodger.azure.resources.network import add_network
from lodger.azure.resources.nodes import PoolBuilder
from lodger.model.blueprint import AdminStep, Blueprint, cluster_record
from lodger.model.deferred import apply
from lodger.model.plan import Plan
from lodger.settings.layers import dotted


def build(plan: Plan, found_group: FoundGroup | None, earlier: Earlier | None = None) -> Blueprint:
    earlier = earlier or Earlier()
    blueprint = Blueprint(plan)
    site = add_group(blueprint, found_group)
    blueprint.group = site.group_name
    network = add_network(blueprint, site)
    blueprint.subnet_id = network.subnet_id
    identity = add_identity(blueprint, site, earlier.principals)
    builders = {pool.name: PoolBuilder(blueprint, site, network, identity, pool, earlier) for pool in plan.pools}
    nodes = [builders[node.pool.name].add_node(node) for node in plan.nodes]
    blueprint.record = apply(cluster_record, plan, nodes)
    for purchase_plan in sorted({pool.settings.image_plan or "" for pool in plan.pools} - {""}):
        publisher, offer, name = purchase_plan.split(":")
        accept = ["--publisher", publisher, "--offer", offer, "--plan", name]
        line = f"az vm image terms accept {shlex.join(accept)}"
        blueprint.admin_steps.append(AdminStep("The accepted terms of the nodes' Marketplace image", line))
    for path, line in registrations(plan).items():
        blueprint.admin_steps.append(AdminStep(f"The registration that {dotted(path)} needs", line))
    return blueprint


def build_offline(plan: Plan, is_absent: Callable[[str], bool]) -> Blueprint:
    group = plan.spec.azure.resource_group
    return build(plan, FoundGroup(ids.group_id(group)) if isinstance(group, str) and not is_absent(group) else None)
