"""Finds all of a cluster that may be billing, however the last command ended."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from lodger.config.project import Project
from lodger.errors import Finding, InputError, LodgerError, Severity
from lodger.model import clouds
from lodger.model.live import ComputeLocation
from lodger.model.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.model.stored import StoredResource
from lodger.stack.current_config import CurrentConfig
from lodger.stack.leftovers import queries_by_cloud
from lodger.stack.state import Component, Deployment, Export
from lodger.system.programs import is_installed

UNTRACKED = "has this stack's name but is not in its state, so destroy would leave it. It may be a teammate's."


@dataclass(frozen=True)
class Inventory:
    config: CurrentConfig
    #: This is None until a `pulumi up` has finished.
    deployment: Deployment | None
    #: The state has these VMs and queued pools, and the deployment does not. There is one record for each place.
    unfinished: list[ClusterRecord]
    #: Only their names tie these VMs to the stack. A provider that loses its connection forgets a VM.
    untracked: list[ClusterRecord]
    #: A killed `pulumi up` was creating these. Each is given by its kind and name.
    interrupted: list[str]
    #: The state holds nothing of a cluster.
    is_empty: bool
    warnings: list[Finding]

    @property
    def interruption_warnings(self) -> list[Finding]:
        stack = self.config.export.stack
        lines = [
            "A pulumi up is creating these, or was interrupted while it did:",
            *(f"  - {each}" for each in self.interrupted),
            "If no pulumi up is running any more, destroy does not know them. Delete those that exist, and run:",
            f"  pulumi cancel --stack {stack}",
            f"  pulumi refresh --clear-pending-creates --stack {stack}",
        ]
        return [Finding("", "\n".join(lines), Severity.WARNING)] if self.interrupted else []

    @property
    def node_identities(self) -> set[tuple[str, str, str]]:
        """These tell whether a node was added or replaced between two inventories."""
        records = [*self.unfinished, *([self.deployment.record] if self.deployment else [])]
        return {(node.name, node.id, node.uid) for record in records for node in record.nodes}


def find_inventory(folder: Path, stack: str, cluster: str | None) -> Inventory:
    try:
        export = Export.read(folder, stack)
    except InputError:
        raise
    except LodgerError as error:
        found = _inventory(Export(project=Project.require(folder), stack=stack), None)
        if not found.untracked:
            raise LodgerError("\n".join(map(str, [error, *found.warnings]))) from None
        message = f"The state cannot be read, so only their names tie these nodes to the stack. {error}"
        return replace(found, warnings=[Finding("", message, Severity.WARNING), *found.warnings])
    return _inventory(export, cluster)


def _inventory(export: Export, cluster: str | None) -> Inventory:
    components, config = export.components(cluster), CurrentConfig.read(export)
    deployment, unfinished, known = stored_nodes(export, components)
    named: list[ComputeLocation] = []
    warnings = []
    for cloud, query in queries_by_cloud(_only(export, components), config).items():
        live = clouds.deployed(cloud)
        try:
            # The cloud's client is optional for a cluster that the state knows.
            named += live.search(query) if deployment is None or is_installed(live.PROGRAM) else ()
        except LodgerError as error:
            message = f"Lodger could not look for VMs that the state lacks, because {error}"
            warnings.append(Finding("", message, Severity.WARNING))
    untracked, interrupted = _by_place(_new(named, known)), list(_interrupted(components, export))
    return Inventory(config, deployment, unfinished, untracked, interrupted, not components, warnings)


def stored_nodes(
    export: Export, components: Sequence[Component]
) -> tuple[Deployment | None, list[ClusterRecord], set[str]]:
    """Returns the deployment, the nodes of an unfinished `up`, and the identities of all that is in either."""
    deployment = Deployment.among(components, export)
    record = deployment.record if deployment else None
    known = {*map(_identity, record.nodes), *map(_identity, record.queued_pools)} if record else set()
    readers = {each.urn: clouds.deployed(each.cloud) for each in components}

    def unrecorded(entries: Iterable[StoredResource]) -> list[StoredResource]:
        own = (each for each in entries if each.parent in readers and each.id.lower() not in known)
        return [each for each in own if each.type in readers[each.parent].COMPUTE_TYPES]

    pending = (each for each in export.pending_creates if each.parent in readers)
    export = export.revealing([each.inputs for each in (*unrecorded(export.resources), *pending)])
    entries = [*export.resources, *export.pending_creates]
    locations = (readers[each.parent].locate(each, entries) for each in unrecorded(entries))
    return deployment, _by_place(_new(locations, known)), known


def _only(export: Export, components: Iterable[Component]) -> Export:
    """Leaves out the stack's other clusters, whose VMs would pass for untracked ones."""
    urns = {each.urn for each in components}

    def own(entries: Iterable[StoredResource]) -> list[StoredResource]:
        return [each for each in entries if not each.cloud or each.parent in urns]

    return replace(export, resources=own(export.resources), pending_creates=own(export.pending_creates))


def _interrupted(components: Iterable[Component], export: Export) -> Iterator[str]:
    for component in components:
        name_in = clouds.deployed(component.cloud).name_in
        for entry in (each for each in export.pending_creates if each.parent == component.urn):
            # Pulumi goes on listing it after a later up has created it.
            if name_in(entry) not in (name_in(each) for each in export.resources if each.urn == entry.urn):
                yield f"{entry.kind} {name_in(entry)}"


def _identity(item: NodeRecord | QueuedPoolRecord) -> str:
    return (item.id or item.name).lower() if isinstance(item, NodeRecord) else item.group


def _new(found: Iterable[ComputeLocation], known: set[str]) -> list[ComputeLocation]:
    """Returns those that are not in `known`, to which they are added."""
    new = {name: each for each in found if (name := _identity(each.item)) not in known}
    known.update(new)
    return list(new.values())


def _by_place(found: Iterable[ComputeLocation]) -> list[ClusterRecord]:
    place = attrgetter("cloud", "project", "zone")
    records = []
    for (cloud, project, zone), group in groupby(sorted(found, key=place), place):
        items = [each.item for each in group]
        nodes = sorted((each for each in items if isinstance(each, NodeRecord)), key=attrgetter("pool", "index"))
        pools = tuple(each for each in items if isinstance(each, QueuedPoolRecord))
        fields = {"name": "", "head": "", "user": "", "project": project, "zone": zone}
        records.append(ClusterRecord(cloud=cloud, nodes=tuple(nodes), queued_pools=pools, **fields))
    return records
