"""What a deployed cluster costs once its nodes are stopped. The config may have changed, so it reads the state."""

from collections.abc import Iterator, Sequence

from lodger import clouds
from lodger.cluster.cost import Total
from lodger.plan.charges import BOOT_DISKS, Charge
from lodger.plan.record import NodeRecord
from lodger.remote.export import Export


def stopped_total(export: Export, cluster: str | None, stopped: Sequence[NodeRecord]) -> Total:
    return Total(tuple(_charges(export, cluster, {node.id.lower() for node in stopped})))


def _charges(export: Export, cluster: str | None, vm_ids: set[str]) -> Iterator[Charge]:
    cloud_of = {component.urn: component.cloud for component in export.components(cluster)}
    not_in_state = set(vm_ids)
    for entry in export.resources:
        cloud, id_ = cloud_of.get(entry.parent), entry.id.lower()
        # One whose replacement failed is deleted, but still in the state.
        if cloud is None or entry.awaits_replacement:
            continue
        # So is an evicted spot VM, whose boot disk went with it.
        if entry.type == clouds.state(cloud).VM_TYPE and id_ not in not_in_state:
            continue
        not_in_state.discard(id_)
        if charge := clouds.prices(cloud).stopped_charge(entry):
            yield charge
    if not_in_state:
        yield Charge(BOOT_DISKS, None)
