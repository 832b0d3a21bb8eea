"""What this run would create, replace or resize, from the blueprint and the stack's last state.

The engine decides that later. Where the state leaves a doubt, a resource counts as unchanged, so that nothing blocks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from lodger.gcp import ids
from lodger.gcp.catalog import machines
from lodger.gcp.catalog.machine_setup import setup_for
from lodger.gcp.deployed import state
from lodger.gcp.deployed.state import family_in
from lodger.gcp.resources.groups import group_key, request_key
from lodger.model.blueprint import Blueprint, Declaration
from lodger.model.catalog import Machine
from lodger.model.deferred import offline
from lodger.model.plan import Plan, PoolPlan
from lodger.model.stored import StoredResource
from lodger.settings.layers import value_at

_DISK = ("bootDisk", "initializeParams")


@dataclass(frozen=True)
class Vm:
    project: str
    zone: str
    #: None for one that a managed instance group will name.
    name: str | None
    machine: Machine
    is_preemptible: bool
    is_reserved: bool
    is_public: bool
    disk_type: str
    disk_gb: int


@dataclass(frozen=True)
class NodeChange:
    pool: PoolPlan
    new: Vm
    old: Vm | None
    #: Whether it is new, or replaces `old`, which is then deleted first.
    is_created: bool

    @property
    def is_resized(self) -> bool:
        return not self.is_created and self.old is not None and self.old.machine.name != self.new.machine.name

    @property
    def gains_address(self) -> bool:
        return self.new.is_public and (self.is_created or (self.old is not None and not self.old.is_public))


@dataclass(frozen=True)
class Changes:
    blueprint: Blueprint
    stored: Mapping[str, StoredResource]

    @property
    def plan(self) -> Plan:
        return self.blueprint.plan

    @property
    def project(self) -> str:
        return str(self.plan.spec.gcp.project)

    @property
    def pools(self) -> list[PoolPlan]:
        return [pool for pool in self.plan.pools if pool.count]

    @cached_property
    def added(self) -> list[Declaration]:
        """What the state lacks."""
        return [each for each in self.blueprint.declarations if each.call.key not in self.stored]

    @cached_property
    def stored_vms(self) -> dict[str, Vm]:
        return {key: _stored_vm(entry) for key, entry in self.stored.items() if entry.type == state.VM_TYPE}

    @cached_property
    def nodes(self) -> list[NodeChange]:
        return list(self._nodes())

    def creates(self, pool: PoolPlan | None = None) -> bool:
        """Whether a node is made, in that pool or in any."""
        return any(each.is_created for each in self.nodes if pool in (None, each.pool))

    def _nodes(self) -> Iterator[NodeChange]:
        declared = {each.call.key: each for each in self.blueprint.declarations}
        for node in self.plan.nodes:
            new, old = self._vm(node.pool, node.name, node.public), self.stored_vms.get(node.key)
            is_created = old is None or _is_replaced(old, new, self.stored[node.key], declared[node.key])
            yield NodeChange(node.pool, new, old, is_created)
        for pool in self.plan.queued_pools:
            key = group_key(pool) if pool.machine.tpu else request_key(pool)
            before = self.stored[key].inputs.get("name") if key in self.stored else None
            is_queued_anew = key in declared and before != offline(declared[key].inputs["name"])
            vm = self._vm(pool, None, self.plan.is_public(pool, 0))
            yield from [NodeChange(pool, vm, None, is_queued_anew)] * pool.count

    def _vm(self, pool: PoolPlan, name: str | None, is_public: bool) -> Vm:
        settings = pool.settings
        return Vm(
            *(self.project, str(self.plan.zone), name, pool.machine),
            is_preemptible=settings.spot or pool.is_flex_start,
            is_reserved=bool(settings.reservation),
            is_public=is_public,
            disk_type=setup_for(pool).disk_type,
            disk_gb=settings.disk_gb,
        )


def _stored_vm(entry: StoredResource) -> Vm:
    _, project, _, zone, _, name = ids.relative(entry.id).split("/")
    inputs = entry.inputs
    return Vm(
        *(project, zone, name, machines.machine_of(inputs)),
        is_preemptible=bool(value_at(inputs, ("scheduling", "preemptible"))),
        is_reserved=value_at(inputs, ("reservationAffinity", "type")) == "SPECIFIC_RESERVATION",
        is_public=bool(inputs["networkInterfaces"][0].get("accessConfigs")),
        disk_type=_last_part(value_at(inputs, (*_DISK, "type"))),
        disk_gb=int(value_at(inputs, (*_DISK, "size"))),
    )


def _is_replaced(old: Vm, new: Vm, entry: StoredResource, declaration: Declaration) -> bool:
    fixed = ("project", "zone", "name", "is_preemptible", "disk_type")
    disk = declaration.inputs["boot_disk"]
    # It holds a hash of most of what cannot change in place.
    device = value_at(entry.inputs, ("bootDisk", "deviceName"))
    image = value_at(entry.outputs, (*_DISK, "image"))
    may_change_image = isinstance(image, str) and ".".join((*_DISK, "image")) not in declaration.ignore_changes
    return (
        any(getattr(old, field) != getattr(new, field) for field in fixed)
        or new.disk_gb < old.disk_gb
        or (isinstance(device, str) and device != offline(disk["device_name"]))
        or (may_change_image and _is_other_image(ids.relative(image), offline(disk["initialize_params"]["image"])))
    )


def _is_other_image(held: str, written: str) -> bool:
    if not family_in(written):
        return held != written
    # The provider goes by the names. An Ubuntu image has a code name where its family has "lts".
    words = set(_last_part(written).split("-")) - {"lts"}
    return ids.project_of(held) != ids.project_of(written) or not all(word in _last_part(held) for word in words)


def _last_part(link: object) -> str:
    return str(link).rpartition("/")[2]
