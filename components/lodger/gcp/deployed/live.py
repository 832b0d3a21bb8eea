"""Lists, stops and starts a stack's resources with `gcloud`. Each call names its project."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from lodger.errors import LodgerError
from lodger.gcp import ids
from lodger.gcp.catalog.prices import hourly_of_disk_type
from lodger.gcp.deployed.state import in_zone, made_name
from lodger.gcp.resources.boot import SETTINGS_SOURCE as SETTINGS_SOURCE
from lodger.model.blueprint import tpu_record
from lodger.model.live import (
    RUNNING,
    STOPPED,
    Leftover,
    Listing,
    Located,
    PoolRequest,
    RequestState,
    Sought,
    Survey,
    Vm,
    in_order,
    is_data_disk,
    renewal_advice,
)
from lodger.model.names import slug
from lodger.model.plan import Plan
from lodger.model.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.model.stored import StoredResource
from lodger.settings.layers import value_at
from lodger.system.programs import call, call_for_json

#: Otherwise a list that fails is a warning and an empty answer, as if all were gone.
NO_PARTIAL_ERRORS = {"CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR": "false"}
#: Each gcloud takes a core for a second, and over 100 MB.
_CALLS_AT_ONCE = 4


@dataclass(frozen=True)
class _Kind:
    name: str
    #: The words of gcloud before `list` and `delete`.
    words: str

    @property
    def plural(self) -> str:
        return f"{self.name}s".replace("cys", "cies")

    def delete_command(self, path: str) -> str:
        _, project, *place, _, name = path.split("/")
        where = [f"--{place[0].removesuffix('s')}={place[1]}"] if len(place) == 2 else []
        return shlex.join(["gcloud", *self.words.split(), "delete", name, f"--project={project}", *where])


_GROUP = _Kind("managed instance group", "compute instance-groups managed")
_TEMPLATE = _Kind("instance template", "compute instance-templates")
_VM = _Kind("VM", "compute instances")
_DISK = _Kind("disk", "compute disks")
_FIREWALL = _Kind("firewall rule", "compute firewall-rules")
_ACCOUNT = _Kind("service account", "iam service-accounts")
#: All that Lodger names, in an order in which it can be deleted. A NAT goes with its router, and a flex-start
#: request and its VMs with their group.
_KINDS = (
    _GROUP,
    _TEMPLATE,
    _VM,
    _DISK,
    _Kind("resource policy", "compute resource-policies"),
    _FIREWALL,
    _Kind("router", "compute routers"),
    _Kind("subnet", "compute networks subnets"),
    _Kind("network", "compute networks"),
    _ACCOUNT,
)


def leftovers(sought: Sought) -> Listing:
    listing = Listing()
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
        answers = {question: threads.submit(_list, *question) for question in dict.fromkeys(_questions(sought))}
    for (kind, project), answer in answers.items():
        try:
            listing.found += filter(None, (_as_leftover(sought, kind, each) for each in answer.result()))
        except LodgerError as error:
            listing.unknown[f"the {kind.plural} in {project}"] = str(error)
    listing.found = in_order(listing.found, [each.name for each in _KINDS])
    return listing


def search(sought: Sought) -> Iterator[Located]:
    for kind, project in dict.fromkeys(_questions(sought)):
        for vm in _list(kind, project) if kind is _VM else ():
            if sought.owns(vm["name"]):
                zone, machine = (vm[link].rpartition("/")[2] for link in ("zone", "machineType"))
                yield in_zone(sought.node_named(vm["name"], machine), project, zone)
    if sought.plan and isinstance(named := sought.plan.spec.gcp.project, str):
        yield from _queued_pools(sought, sought.plan, named)


def _queued_pools(sought: Sought, plan: Plan, project: str) -> Iterator[Located]:
    """Their VMs have names of GCP's making. Listing groups takes a right that a stack with its state does not need."""
    if not plan.queued_pools or any(each.kind == "InstanceGroupManager" for each in sought.entries):
        return
    for group in (each for each in _list(_GROUP, project) if sought.owns(each["name"])):
        name, zone = group["name"], group["selfLink"].split("/")[-3]
        start = name.rpartition(f"-{plan.names.suffix}")[0]
        # A name that would be too long is cut short.
        named = (each for each in plan.queued_pools if slug(f"{plan.name}-{each.name}").startswith(start))
        if pool := min(named, key=lambda each: len(each.name), default=None):
            machine, tpu = pool.machine.name, tpu_record(pool.machine)
            record = QueuedPoolRecord(pool=pool.name, count=pool.count, machine=machine, tpu=tpu, group=name)
            yield Located(record, "gcp", project, zone)


def kept_disk(entry: StoredResource) -> Leftover:
    return _disk(entry.id, entry.fact("type"), int(entry.fact("size")), is_kept=True)


def _disk(path: str, type_: object, gb: int, *, is_kept: bool) -> Leftover:
    hourly = hourly_of_disk_type(type_, gb, str(ids.region_of(path.split("/")[3])))
    return Leftover(path, _DISK.name, _DISK.delete_command(path), gb, is_kept, hourly)


def remove_empty_groups(sought: Sought, doomed: Sequence[StoredResource]) -> list[str]:
    """No stack makes a project."""
    return []


def _questions(sought: Sought) -> Iterator[tuple[_Kind, str]]:
    """Each kind to list, with a project."""
    plan, named = sought.plan, [each for each in sought.entries if made_name(each)]
    stored = {each.kind for each in named}
    # A stack calls no API of a feature that is off.
    has_groups = bool(plan and plan.queued_pools) or bool(stored & {"RegionInstanceTemplate", "InstanceGroupManager"})
    has_account = bool(plan and plan.spec.identity and plan.spec.identity.existing is None) or "Account" in stored
    is_used = {_GROUP: has_groups, _TEMPLATE: has_groups, _ACCOUNT: has_account}
    # Of the project that hosts a shared network, the stack has only firewall rules.
    own = [_project_of(each) for each in named if not each.type.endswith(":Firewall")]
    hosts = [_project_of(each) for each in named]
    if plan and isinstance(project := plan.spec.gcp.project, str):
        own.append(project)
        if plan.declares_firewall and (network := ids.network_path(str(plan.spec.gcp.network or "default"), project)):
            hosts.append(ids.project_of(network))
    yield from ((kind, each) for each in own for kind in _KINDS if isinstance(each, str) and is_used.get(kind, True))
    yield from ((_FIREWALL, each) for each in hosts if isinstance(each, str))


def _project_of(entry: StoredResource) -> object:
    """An id is never a secret, but an input may be."""
    id_ = entry.id
    return ids.project_of(id_) if id_.startswith("projects/") else entry.inputs.get("project")


def _list(kind: _Kind, project: str) -> list[Mapping[str, Any]]:
    command = ["gcloud", *kind.words.split(), "list", f"--project={project}", "--format=json"]
    return list(call_for_json(command, variables=NO_PARTIAL_ERRORS))


def _as_leftover(sought: Sought, kind: _Kind, resource: Mapping[str, Any]) -> Leftover | None:
    link = resource.get("selfLink") or resource["name"]
    path = link[link.index("projects/") :]
    name = path.rpartition("/")[2].partition("@")[0]
    if not sought.owns(name):
        return None
    if kind is not _DISK:
        is_the_admins = kind is _FIREWALL and any(f" delete {name} " in line for line in sought.admin_commands)
        return Leftover(path, kind.name, kind.delete_command(path), is_kept=is_the_admins)
    is_kept = sought.keeps_disk(path)
    # A boot disk goes with its VM.
    if resource.get("users") and not (is_kept or is_data_disk(name)):
        return None
    return _disk(path, resource.get("type"), int(resource["sizeGb"]), is_kept=is_kept)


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


PROGRAM = "gcloud"
#: Signs in both gcloud and the provider.
SIGN_IN = "gcloud auth login --update-adc"
KEEPS_ADDRESSES = False
ERASED_DEVICES: Sequence[str] = ("/dev/disk/by-id/google-local-*",)

_INSTANCES = (PROGRAM, "compute", "instances")
_POWER = {"RUNNING": RUNNING, "TERMINATED": STOPPED}


def list_vms(record: ClusterRecord) -> dict[str, Vm]:
    """Every VM in the cluster's zone, by name."""
    command = [*_INSTANCES, "list", f"--project={record.project}", f"--zones={record.zone}", "--format=json"]
    vms = {}
    for instance in call_for_json(command, variables=NO_PARTIAL_ERRORS):
        card = (instance.get("networkInterfaces") or [{}])[0]
        public_ip = (card.get("accessConfigs") or [{}])[0].get("natIP")
        power = _POWER.get(instance["status"], instance["status"].lower())
        vms[instance["name"]] = Vm(power, card.get("networkIP"), public_ip or None, str(instance["id"]))
    return vms


def stop(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    failures = []
    for local_ssd in (True, False):
        if names := [node.name for node in nodes if node.local_ssd == local_ssd]:
            discard = ["--discard-local-ssd=true"] if local_ssd else []
            try:
                call([*_INSTANCES, "stop", *names, *place_flags(record), *discard, "--quiet"])
            except LodgerError as error:  # The other nodes must not go on billing.
                failures.append(str(error))
    if failures:
        raise LodgerError("\n".join(failures))


def start(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    call([*_INSTANCES, "start", *(node.name for node in nodes), *place_flags(record), "--quiet"])


def tunnel(record: ClusterRecord, node: NodeRecord) -> list[str] | None:
    command = [PROGRAM, "compute", "start-iap-tunnel", node.name, "22", "--listen-on-stdin"]
    return [*command, *place_flags(record), "--verbosity=warning"] if record.iap else None


def survey(record: ClusterRecord) -> Survey:
    # Groups are read before VMs, so that a member is never missed for being newer than the list.
    members = {pool.pool: group_members(record, pool.group) for pool in record.queued_pools}
    vms = list_vms(record)
    granted, requests = [], {}
    for pool in record.queued_pools:
        nodes, request = survey_group(record, pool, members[pool.pool], vms)
        granted += nodes
        if request:
            requests[pool.pool] = request
    return Survey.of(record, vms, granted, requests)
