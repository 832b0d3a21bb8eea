"""Everything that a cluster on GCP consists of."""

from collections.abc import Callable
from typing import Any

from lodger.gcp.deployed.state import PreviousState
from lodger.gcp.ids import cluster_project
from lodger.gcp.resources.disks import KINDS as DISK_KINDS
from lodger.gcp.resources.groups import KINDS as GROUP_KINDS
from lodger.gcp.resources.groups import add_queued_pool, add_tpu_group
from lodger.gcp.resources.identity import KINDS as IDENTITY_KINDS
from lodger.gcp.resources.identity import add_identity, group_grant_lines, key_grant_lines
from lodger.gcp.resources.network import KINDS as NETWORK_KINDS
from lodger.gcp.resources.network import add_network
from lodger.gcp.resources.node_settings import NodeSettings
from lodger.gcp.resources.nodes import KINDS as NODE_KINDS
from lodger.gcp.resources.nodes import add_instances
from lodger.model import clouds
from lodger.model.blueprint import AdminStep, Blueprint, Builder, cluster_record
from lodger.model.deferred import apply
from lodger.model.plan import Plan, PoolKind
from lodger.model.record import ClusterRecord

#: Each type comes before those that it uses, so that leftovers can be deleted in this order.
KINDS = {kind.name: kind for kind in (*GROUP_KINDS, *NODE_KINDS, *DISK_KINDS, *NETWORK_KINDS, *IDENTITY_KINDS)}


def build(plan: Plan, previous: PreviousState) -> Blueprint:
    builder = Builder(plan)
    project = cluster_project(plan)
    network = add_network(builder, project)
    identity = add_identity(builder, project)
    nodes, queued_pools = [], []
    for pool in plan.pools:
        shared = NodeSettings(plan, pool, project, network, identity, previous)
        if pool.kind is PoolKind.VMS:
            nodes += add_instances(builder, shared)
        elif pool.count and pool.machine.tpu:
            queued_pools.append(add_tpu_group(builder, shared, pool.machine.tpu))
        elif pool.count:
            queued_pools.append(add_queued_pool(builder, shared))
    builder.admin_steps += [
        *(AdminStep("The right of Google's account to make queued nodes", line) for line in group_grant_lines(plan)),
        *(AdminStep("Compute Engine's right to use the disks' key", line) for line in key_grant_lines(plan)),
    ]
    return builder.finish(apply(_record, plan, nodes, project, queued_pools), network.subnet, identity)


def _record(plan: Plan, nodes: list[Any], project: str, queued_pools: list[Any]) -> ClusterRecord:
    return cluster_record(plan, nodes, project=project, queued_pools=tuple(queued_pools))


class GcpResources(clouds.Resources):
    KINDS = KINDS

    def build_offline(self, plan: Plan, is_absent: Callable[[str], bool]) -> Blueprint:
        return build(plan, PreviousState())


RESOURCES = GcpResources()
