"""All of a cluster that may be billing, however the last command ended."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from lodger.config.project import Project
from lodger.errors import InputError, LodgerError
from lodger.model import clouds
from lodger.model.live import Located
from lodger.model.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.model.stored import StoredResource
from lodger.settings.models import CLOUD_NAMES
from lodger.stack.leftovers import sought_on
from lodger.stack.state import Component, Deployment, Export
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
    try:
        export = Export.read(folder, stack)
    except InputError:
        raise
    except LodgerError as error:
        return _without_state(Export(project=Project.require(folder), stack=stack), error)
    components = export.components(cluster)
    deployment, strays, known = _stored(export, components)
    guesses, warnings = _by_name(_only(export, components), known, is_needed=deployment is None)
    return Inventory(deployment, strays, guesses, list(_interrupted(components, export)), not components, warnings)


def deployments_and_strays(export: Export) -> Iterator[Deployment | ClusterRecord]:
    """All nodes that the state holds, of every cluster."""
    for component in export.all_components():
        deployment, strays, _ = _stored(export, [component])
        if deployment:
            yield deployment
        yield from strays


def _without_state(nothing: Export, error: LodgerError) -> Inventory:
    guesses, warnings = _by_name(nothing, set(), is_needed=True)
    if not guesses:
        raise LodgerError("\n".join([str(error), *warnings]))
    warning = f"The state cannot be read, so only their names tie these nodes to the stack. {error}"
    return Inventory(None, [], guesses, [], True, [warning, *warnings])


def _stored(export: Export, components: Sequence[Component]) -> tuple[Deployment | None, list[ClusterRecord], set[str]]:
    """The deployment, the strays, and the identities of all that is in either."""
    deployment = Deployment.among(components, export)
    record = deployment.record if deployment else None
    known = {*map(_identity, record.nodes), *map(_identity, record.queued_pools)} if record else set()
    export = export.revealing([each.inputs for _, each in _unrecorded(components, export, known)])
    return deployment, _by_place(_new(_in_state(components, export, known), known)), known


def _only(export: Export, components: Iterable[Component]) -> Export:
    """Without the stack's other clusters, whose VMs would pass for forgotten ones."""
    urns = {each.urn for each in components}

    def own(entries: Iterable[StoredResource]) -> list[StoredResource]:
        return [each for each in entries if not each.cloud or each.parent in urns]

    return replace(export, resources=own(export.resources), pending_creates=own(export.pending_creates))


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


def _by_name(export: Export, known: set[str], *, is_needed: bool) -> tuple[list[ClusterRecord], list[str]]:
    """With a warning for each cloud that could not be asked. Its client is optional, unless `is_needed`."""
    found: list[Located] = []
    warnings = []
    for cloud in CLOUD_NAMES:
        live, sought = clouds.live(cloud), sought_on(export, cloud)
        try:
            found += live.search(sought) if sought.names and (is_needed or is_installed(live.PROGRAM)) else ()
        except LodgerError as error:
            warnings.append(f"Lodger could not look for VMs that the state lacks, because {error}")
    return _by_place(_new(found, known)), warnings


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
