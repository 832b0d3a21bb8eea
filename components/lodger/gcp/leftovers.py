"""Asks GCP what is left of a stack, in every zone and region, since the config may have named others before."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from lodger.errors import LodgerError
from lodger.gcp import ids
from lodger.gcp.prices import hourly_of_disk_type
from lodger.gcp.state import in_zone, made_name
from lodger.plan.leftovers import Leftover, Listing, Sought, in_order, is_data_disk
from lodger.plan.model import Plan
from lodger.plan.names import slug
from lodger.plan.record import QueuedPoolRecord
from lodger.plan.record_parts import tpu_record
from lodger.plan.stored import StoredResource
from lodger.plan.survey import Located
from lodger.system.programs import call_for_json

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
