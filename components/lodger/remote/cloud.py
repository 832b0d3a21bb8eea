"""Brings a record up to date with what the cloud says: power, addresses and the nodes of flex-start pools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from lodger.azure import power as azure_power
from lodger.errors import LodgerError
from lodger.gcp import power as gcp_power
from lodger.plan.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.plan.survey import Vm

GONE = "gone"


class Power(Protocol):
    PROGRAM: str

    def look(self, record: ClusterRecord) -> dict[str, Vm]: ...
    def stop(self, record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None: ...
    def start(self, record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None: ...


class Request(StrEnum):
    """Why a flex-start pool has no nodes."""

    QUEUED = "queued"
    ENDED = "ended"
    FAILED = "failed"
    CANCELLED = "cancelled"


_FINAL_STATES = {"SUCCEEDED": Request.ENDED, "FAILED": Request.FAILED, "CANCELLED": Request.CANCELLED}
_WHY_NO_NODES = {
    Request.ENDED: "run has ended",
    Request.FAILED: "request failed",
    Request.CANCELLED: "request was cancelled",
}


@dataclass(frozen=True)
class Survey:
    #: With today's addresses and the granted nodes. Its `queued_pools` are those that have no nodes.
    record: ClusterRecord
    #: By node name.
    power: Mapping[str, str]
    #: By the name of each pool that has no nodes.
    requests: Mapping[str, Request]

    def explain(self, pool: str) -> str:
        request = self.requests[pool]
        if request is Request.QUEUED:
            return f"The flex-start pool {pool} is queued."
        what = _WHY_NO_NODES[request]
        return f"The flex-start pool {pool} has no nodes: its {what}. Raise gcp.flex_start.attempt and run pulumi up."


def power_of(record: ClusterRecord) -> Power:
    if record.cloud == "azure":
        return azure_power
    return gcp_power


def survey(record: ClusterRecord) -> Survey:
    # Groups are read before VMs, so that a member is never missed for being newer than the list.
    members = {pool.pool: gcp_power.group_members(record, pool.group) for pool in record.queued_pools}
    vms = power_of(record).look(record)
    nodes, requests = list(record.nodes), {}
    for pool in record.queued_pools:
        names = [name for name in members[pool.pool] if name in vms and vms[name].private_ip]
        request = None if len(names) >= pool.count else _request(record, pool, members[pool.pool], names)
        if request:
            requests[pool.pool] = request
        else:
            nodes += [_granted(pool, index, name, vms[name]) for index, name in enumerate(names)]
    nodes.sort(key=lambda node: (node.pool != record.head, node.pool, node.index))
    current = {
        "nodes": tuple(_with_addresses(node, vms.get(node.name)) for node in nodes),
        "queued_pools": tuple(pool for pool in record.queued_pools if pool.pool in requests),
    }
    power = {node.name: vms[node.name].power if node.name in vms else GONE for node in nodes}
    return Survey(record.model_copy(update=current), power, requests)


def _request(
    record: ClusterRecord, pool: QueuedPoolRecord, members: Sequence[str], made: Sequence[str]
) -> Request | None:
    """None for a granted pool that has lost only some of its nodes."""
    request = _FINAL_STATES.get(gcp_power.request_state(record, pool.group), Request.QUEUED)
    if request is not Request.ENDED:
        return request
    # The grant may have come after the members were listed, or its VMs may still be in the making.
    if len(made) < len(members) or gcp_power.group_members(record, pool.group) != members:
        return Request.QUEUED
    return None if made else request


def _granted(pool: QueuedPoolRecord, index: int, name: str, vm: Vm) -> NodeRecord:
    return NodeRecord(name=name, pool=pool.pool, index=index, machine=pool.machine, gpus=pool.gpus, uid=vm.uid)


def _with_addresses(node: NodeRecord, vm: Vm | None) -> NodeRecord:
    if vm is None or vm.private_ip is None:
        return node
    return node.model_copy(update={"private_ip": vm.private_ip, "public_ip": vm.public_ip})


def moved(stored: ClusterRecord, found: Survey) -> list[NodeRecord]:
    """The stored nodes whose public address is no longer theirs."""
    addresses = {node.name: node.public_ip for node in found.record.nodes}
    return [node for node in stored.nodes if node.public_ip != addresses[node.name]]


def sort_out(record: ClusterRecord) -> tuple[list[NodeRecord], list[NodeRecord]]:
    """The stack's own nodes: those to stop or start, and those that are gone, like an evicted spot node."""
    try:
        vms = power_of(record).look(record)
    except LodgerError:
        # The right to stop and start is enough. Any other trouble shows in the next call.
        return list(record.nodes), []
    return [node for node in record.nodes if node.name in vms], [node for node in record.nodes if node.name not in vms]
