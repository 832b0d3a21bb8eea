"""How much of each quota this run takes, and how much of it the stack gives back first."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from lodger.gcp import ids, state
from lodger.gcp.live_checks.changes import Changes, NodeChange, Vm
from lodger.gcp.quota_metrics import OF_NETWORKS, Draw, Metric, disk_metric, machine_draws
from lodger.plan.deferred import offline

#: Whether one of the stack's VMs runs now. None if that cannot be told.
IsRunning = Callable[[Vm], bool | None]


@dataclass
class Demand:
    """What is deleted and not replaced gives nothing back in time, since the engine deletes last."""

    #: The quota that a draw falls on in this project. None if that cannot be told.
    charged: Callable[[Draw], Metric | None]
    taken: defaultdict[Metric, float] = field(default_factory=lambda: defaultdict(float))
    #: The part of `taken` that is for queued pools, which wait for quota and do not fail.
    queued: defaultdict[Metric, float] = field(default_factory=lambda: defaultdict(float))
    freed: defaultdict[Metric, float] = field(default_factory=lambda: defaultdict(float))
    #: By the stack's running VMs, for the quotas whose usage GCP does not tell.
    held: defaultdict[Metric, float] = field(default_factory=lambda: defaultdict(float))
    #: The settings that take each.
    settings: defaultdict[Metric, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def take(self, setting: str, draws: Iterable[Draw], *, is_queued: bool = False) -> None:
        for metric, amount in self._known(draws):
            self.taken[metric] += amount
            self.queued[metric] += amount * is_queued
            self.settings[metric][setting] += 1

    def free(self, draws: Iterable[Draw]) -> None:
        for draw in draws:
            self.freed[self.charged(draw) or draw.metric] += draw.amount

    def hold(self, draws: Iterable[Draw]) -> None:
        for metric, amount in self._known(draws):
            self.held[metric] += amount

    def _known(self, draws: Iterable[Draw]) -> Iterator[tuple[Metric, float]]:
        return ((metric, each.amount) for each in draws if (metric := self.charged(each)) and each.amount < math.inf)


def demand_of(changes: Changes, charged: Callable[[Draw], Metric | None], is_running: IsRunning) -> Demand:
    demand = Demand(charged)
    for node in changes.nodes:
        _add_node(demand, node, is_running)
    _add_data_disks(demand, changes)
    for each in changes.added:
        if each.kind in OF_NETWORKS and offline(each.inputs["project"]) == changes.project:
            setting = "firewall" if each.kind == "Firewall" else "gcp.subnet"
            demand.take(setting, [Draw(Metric(OF_NETWORKS[each.kind]), 1)])
    if any(metric.family for metric in demand.taken):
        for vm in changes.stored_vms.values():
            if vm.project == changes.project and is_running(vm):
                demand.hold(_machine(vm))
    return demand


def _add_node(demand: Demand, node: NodeChange, is_running: IsRunning) -> None:
    """A stopped VM holds only its disk and its place among the instances, and a resize leaves it stopped."""
    new, pool, is_queued = node.new, f"pools.{node.pool.name}", node.pool.is_queued
    old = node.old if node.old and node.old.project == new.project else None
    if node.is_created:
        demand.take(pool, [*_machine(new), _instance(new)], is_queued=is_queued)
        if old:
            demand.free([_instance(old), *([*_machine(old), *_address(old)] if is_running(old) is not False else ())])
    elif old and node.is_resized and is_running(old):
        demand.take(pool, _machine(new))
        demand.free(_machine(old))
    if node.gains_address and (node.is_created or (old and is_running(old))):
        demand.take("public_ips", _address(new), is_queued=is_queued)
    if node.is_created or (old and old.disk_gb < new.disk_gb):
        demand.take(f"{pool}.disk_gb", [_disk(new.zone, new.disk_type, new.disk_gb)], is_queued=is_queued)
        demand.free([_disk(old.zone, old.disk_type, old.disk_gb)] if old else ())


def _add_data_disks(demand: Demand, changes: Changes) -> None:
    for declared in changes.blueprint.disks:
        new, entry = offline(declared.facts), changes.stored.get(declared.disk.key)
        old = entry and state.existing_disk(entry.id, {**entry.inputs, **entry.outputs}, False).facts
        # A kept disk that the state lacks may be there already, to be taken up again.
        if (old and old.gb < new.gb) or not (old or declared.disk.settings.keep):
            demand.take(declared.disk.where, [_disk(new.place, new.type, new.gb - (old.gb if old else 0))])


def _machine(vm: Vm) -> list[Draw]:
    """A reservation has taken the quota of its VMs already."""
    return [] if vm.is_reserved else machine_draws(vm.machine, _region(vm.zone), preemptible=vm.is_preemptible)


def _instance(vm: Vm) -> Draw:
    return Draw(Metric("INSTANCES", _region(vm.zone)), 1)


def _address(vm: Vm) -> list[Draw]:
    return [Draw(Metric("IN_USE_ADDRESSES", _region(vm.zone)), 1)] if vm.is_public else []


def _disk(zone: str, disk_type: str, gb: int) -> Draw:
    return Draw(Metric(disk_metric(disk_type), _region(zone)), gb)


def _region(zone: str) -> str:
    return str(ids.region_of(zone))
