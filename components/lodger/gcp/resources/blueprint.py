"""Everything that a cluster on GCP consists of."""

from collections.abc import Callable

from lodger.gcp.deployed.state import PreviousState
from lodger.gcp.ids import cluster_project
from lodger.gcp.resources import disks, groups, identity, network, nodes
from lodger.gcp.resources.node_settings import NodeSettings
from lodger.model import clouds
from lodger.model.blueprint import AdminStep, Blueprint, Builder, cluster_record
from lodger.model.deferred import apply
from lodger.model.plan import Plan, PoolKind

#: Each type comes before those that it uses, so that leftovers can be deleted in this order.
KINDS = {kind.name: kind for module in (groups, nodes, disks, network, identity) for kind in module.KINDS}


def build(plan: Plan, previous: PreviousState) -> Blueprint:
    builder, project = Builder(plan), cluster_project(plan)
    vpc = network.add_network(builder, project)
    account = identity.add_identity(builder, project)
    records, queued_pools = [], []
    for pool in plan.pools:
        shared = NodeSettings(plan, pool, project, vpc, account, previous)
        if pool.kind is PoolKind.VMS:
            records += nodes.add_instances(builder, shared)
        elif pool.count and pool.machine.tpu:
            queued_pools.append(groups.add_tpu_group(builder, shared, pool.machine.tpu))
        elif pool.count:
            queued_pools.append(groups.add_queued_pool(builder, shared))
    for line in identity.group_grant_lines(plan):
        builder.admin_steps.append(AdminStep("The right of Google's account to make queued nodes", line))
    for line in identity.key_grant_lines(plan):
        builder.admin_steps.append(AdminStep("Compute Engine's right to use the disks' key", line))
    return builder.finish(apply(cluster_record, plan, records, project, *queued_pools), vpc.subnet, account)


class GcpResources(clouds.Resources):
    KINDS = KINDS

    def build_offline(self, plan: Plan, is_absent: Callable[[str], bool]) -> Blueprint:
        return build(plan, PreviousState())


RESOURCES = GcpResources()
