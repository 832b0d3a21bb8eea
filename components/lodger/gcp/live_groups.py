"""Asks `gcloud` which nodes a queued pool has, and why it lacks the others."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lodger.errors import LodgerError
from lodger.gcp.leftovers import NO_PARTIAL_ERRORS
from lodger.plan.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.plan.survey import STOPPED, PoolRequest, RequestState, Vm, renewal_advice
from lodger.spec.layers import value_at
from lodger.system.programs import call_for_json

_GROUPS = ("gcloud", "compute", "instance-groups", "managed")
_FINAL_STATES = {"SUCCEEDED": RequestState.ENDED, "FAILED": RequestState.FAILED, "CANCELLED": RequestState.CANCELLED}
_ENDINGS = {
    RequestState.ENDED: "run has ended",
    RequestState.FAILED: "request failed",
    RequestState.CANCELLED: "request was cancelled",
}
_IS_GONE = re.compile(r"The resource '[^']*/instanceGroupManagers/[^']*' was not found")


def group_members(record: ClusterRecord, group: str) -> list[str]:
    members = _read([*_GROUPS, "list-instances", group], record, if_gone=[])
    return sorted(member.get("name") or member["instance"].rpartition("/")[2] for member in members)


def survey_group(
    record: ClusterRecord, pool: QueuedPoolRecord, members: Sequence[str], vms: Mapping[str, Vm]
) -> tuple[list[NodeRecord], PoolRequest | None]:
    made = {
        name: vms[name] for name in members if name in vms and vms[name].private_ip and vms[name].power != "pending"
    }
    alike = {key: getattr(pool, key) for key in ("pool", "machine", "gpus", "tpu", "settings")}
    nodes = [NodeRecord(name=name, index=index, uid=vm.uid, **alike) for index, (name, vm) in enumerate(made.items())]
    if pool.tpu:
        # What is left of a slice bills, so it shows too.
        return nodes, _why_not_whole(record, pool, members, made)
    state = None if len(made) >= pool.count else _why_no_nodes(record, pool, members, made)
    return ([], PoolRequest(state, _explanation(pool, state))) if state else (nodes, None)


def _why_no_nodes(
    record: ClusterRecord, pool: QueuedPoolRecord, members: Sequence[str], made: Mapping[str, Vm]
) -> RequestState | None:
    """None for a granted pool that has lost only some of its nodes."""
    command = [*_GROUPS, "resize-requests", "describe", pool.group, f"--resize-request={pool.group}"]
    # GCP purges a request some time after its end.
    answer = _read(command, record, if_gone={"state": "SUCCEEDED"})
    state = _FINAL_STATES.get(answer["state"], RequestState.QUEUED)
    if state is not RequestState.ENDED:
        return state
    return RequestState.QUEUED if _is_in_the_making(record, pool, members, made) else None if made else state


def _is_in_the_making(
    record: ClusterRecord, pool: QueuedPoolRecord, members: Sequence[str], made: Mapping[str, Vm]
) -> bool:
    """The grant may have come after the members were listed, or its VMs may not be there yet."""
    return len(made) < len(members) or group_members(record, pool.group) != members


def _explanation(pool: QueuedPoolRecord, state: RequestState) -> str:
    if state is RequestState.QUEUED:
        return f"The {pool.title} is queued."
    advice = f"To queue again, raise pools.{pool.pool}.attempt and run pulumi up."
    return f"The {pool.title} has no nodes: its {_ENDINGS[state]}. {advice}"


def _why_not_whole(
    record: ClusterRecord, pool: QueuedPoolRecord, members: Sequence[str], made: Mapping[str, Vm]
) -> PoolRequest | None:
    """A slice works only with all of its hosts. TPUs of one host work on without each other."""
    group = _read([*_GROUPS, "describe", pool.group], record, if_gone={})
    operation = value_at(group, ("status", "bulkInstanceOperation")) or {}
    errors = value_at(operation, ("lastProgressCheck", "error", "errors")) or ()
    said = "".join(dict.fromkeys(f" GCP says: {each['message'].rstrip('.')}." for each in errors if "message" in each))
    wiring = {each.get("state") for each in value_at(group, ("status", "appliedAcceleratorTopologies")) or ()}
    alive = sum(vm.power != STOPPED for vm in made.values())
    is_whole = alive >= (pool.count if pool.tpu and pool.tpu.hosts > 1 else 1) and "FAILED" not in wiring
    queued = PoolRequest(RequestState.QUEUED, f"The {pool.title} is queued.{said}")
    has_not_begun = not operation and not made and group.get("targetSize")
    if has_not_begun or operation.get("inProgress") or (is_whole and wiring - {"ACTIVE"}):
        return queued
    if is_whole:
        return None
    if "FAILED" not in wiring and alive == len(made) and _is_in_the_making(record, pool, members, made):
        return queued
    advice = f"{said} {renewal_advice(pool.pool)}"
    if made:
        what = f"is broken, as after a preemption, with {alive} of its {pool.count} hosts running. What is left bills."
        return PoolRequest(RequestState.FAILED, f"The {pool.title} {what}{advice}")
    state, why = (RequestState.FAILED, "GCP could not make them") if said else (RequestState.ENDED, "its run has ended")
    return PoolRequest(state, f"The {pool.title} has no nodes: {why}.{advice}")


def _read(command: Sequence[str], record: ClusterRecord, if_gone: Any) -> Any:
    try:
        return call_for_json([*command, *place_flags(record), "--format=json"], variables=NO_PARTIAL_ERRORS)
    except LodgerError as error:
        if _IS_GONE.search(str(error)):
            return if_gone
        raise


def place_flags(record: ClusterRecord) -> list[str]:
    return [f"--project={record.project}", f"--zone={record.zone}"]
