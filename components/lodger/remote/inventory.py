"""All of a cluster that may be billing, however the last command ended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from lodger import clouds
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError
from lodger.plan.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.plan.stored import StoredResource
from lodger.plan.survey import Located
from lodger.remote.export import Component, Export
from lodger.remote.state import Deployment
from lodger.system.programs import is_installed


@dataclass(frozen=True)
class Inventory:
    #: None until a `pulumi up` has finished.
    deployment: Deployment | None
    #: The VMs and queued pools that are in the state but not in the deployment, in one record for each place.
    strays: list[ClusterRecord]
    #: The VMs that only their names tie to the stack. A provider that loses its connection forgets a VM.
    guesses: list[ClusterRecord]
    #: What a killed `pulumi up` was creating, each with its kind and name.
    interrupted: list[str]
    #: Whether the state holds nothing of a cluster.
    is_empty: bool
    warnings: list[str]


def find_inventory(folder: Path, stack: str, cluster: str | None) -> Inventory:
    export = Export.read(folder, stack)
    components = export.components(cluster)
    deployment = Deployment.among(components, export)
    record = deployment.record if deployment else None
    known = {*map(_identity, record.nodes), *map(_identity, record.queued_pools)} if record else set()
    export = export.revealing([each.inputs for _, each in _unrecorded(components, export, known)])
    strays = _new(_in_state(components, export, known), known)
    try:
        guesses, warnings = _new(_by_name(export), known), []
    except LodgerError as error:
        guesses, warnings = [], [f"Lodger could not look for VMs that the state lacks, because {error}"]
    interrupted = list(_interrupted(components, export))
    return Inventory(deployment, _by_place(strays), _by_place(guesses), interrupted, not components, warnings)


def _unrecorded(
    components: Iterable[Component], export: Export, known: set[str]
) -> list[tuple[Component, StoredResource]]:
    """The entries that can bill and that the record may lack, and all pending creates."""
    return [
        (component, entry)
        for component in components
        for entry in (*export.resources, *export.pending_creates)
        if entry.parent == component.urn
        and (entry.type in clouds.state(component.cloud).COMPUTE_TYPES or not entry.id)
        and entry.id.lower() not in known
    ]


def _in_state(components: Iterable[Component], export: Export, known: set[str]) -> Iterator[Located]:
    for component, entry in _unrecorded(components, export, known):
        state = clouds.state(component.cloud)
        if entry.type in state.COMPUTE_TYPES:
            yield state.located(entry, [*export.resources, *export.pending_creates])


def _by_name(export: Export) -> list[Located]:
    try:
        plan = Target(export.stack).load(export.project.root).plan
    except InputError:
        # A program of one's own has no such config.
        return []
    live = clouds.live(plan.cloud)
    return list(live.search(plan, export.resources)) if is_installed(live.PROGRAM) else []


def _interrupted(components: Iterable[Component], export: Export) -> Iterator[str]:
    for component in components:
        name_in = clouds.state(component.cloud).name_in
        for entry in (each for each in export.pending_creates if each.parent == component.urn):
            # Pulumi goes on listing it after a later up has created it.
            if name_in(entry) not in (name_in(each) for each in export.resources if each.urn == entry.urn):
                yield f"{entry.kind} {name_in(entry)}"


def _identity(item: NodeRecord | QueuedPoolRecord) -> str:
    return (item.id or item.name).lower() if isinstance(item, NodeRecord) else item.group


def _new(found: Iterable[Located], known: set[str]) -> list[Located]:
    """Those that are not in `known`, to which they are added."""
    new = {name: each for each in found if (name := _identity(each.item)) not in known}
    known.update(new)
    return list(new.values())


def _by_place(found: Iterable[Located]) -> list[ClusterRecord]:
    place = attrgetter("cloud", "project", "zone")
    records = []
    for (cloud, project, zone), group in groupby(sorted(found, key=place), place):
        items = [each.item for each in group]
        nodes = sorted((each for each in items if isinstance(each, NodeRecord)), key=attrgetter("pool", "index"))
        pools = tuple(each for each in items if isinstance(each, QueuedPoolRecord))
        fields = {"name": "", "head": "", "user": "", "project": project, "zone": zone}
        records.append(ClusterRecord(cloud=cloud, nodes=tuple(nodes), queued_pools=pools, **fields))
    return records
