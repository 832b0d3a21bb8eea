"""Makes the state safe to act on: brings it in line with the cloud after a killed run, and retains its groups."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from lodger.model import clouds
from lodger.model.stored import cloud_of_cluster
from lodger.stack.engine import Engine
from lodger.stack.inventory import GROUP_TYPES, find_leftovers, unretained_groups
from lodger.stack.state import Export


def repair_state(engine: Engine) -> Export:
    """What a killed run was creating joins the state if the cloud has it, and is forgotten if not.

    A create stays pending where the cloud cannot tell, or where its name could be a teammate's.
    """
    read = partial(Export.read, engine.project.root, engine.stack)
    export = read()
    if export.was_killed:
        # This fails while another Pulumi is at work, whose operations are pending too.
        engine.refresh()
        export = read()
    if ids := dict(_outcomes(export)):
        with engine.editing_state() as state:
            resolve_creates(state, ids)
        for id_ in filter(None, ids.values()):
            engine.listener.note(f"A Pulumi that did not finish has made {id_}. It is now in the state.")
        engine.refresh()
        export = read()
    # Earlier releases did not retain a generated group.
    generated = [each.urn for each in unretained_groups(export) if each.cloud]
    engine.retain(generated)
    return read() if generated else export


def _outcomes(export: Export) -> Iterator[tuple[str, str | None]]:
    """Yields the URN of each create whose outcome is certain, with the id of what it made."""
    # The next `up` finds a group that is there, and so does `down`.
    yield from ((each.urn, None) for each in export.pending_creates if each.cloud and each.type in GROUP_TYPES)
    deleted = [each for each in export.resources if each.cloud and each.awaits_replacement]
    if not (deleted or export.pending_creates):
        return
    found = find_leftovers(export)
    if found.unknown or found.may_be_a_teammates:
        return
    known = {each.id.lower() for each in export.resources if not each.awaits_replacement}
    unknown_ids = {key: each.id for each in (*found.left, *found.kept) if (key := each.id.lower()) not in known}
    # Pulumi takes these for deleted, and so would neither refresh nor destroy the successor that has the same id.
    yield from ((each.urn, each.id) for each in deleted if each.id.lower() in unknown_ids)
    parents = {each.urn for each in export.resources}
    for entry in export.pending_creates:
        if entry.cloud and entry.type not in GROUP_TYPES and (name := clouds.deployed(entry.cloud).made_name(entry)):
            ids = [id_ for key, id_ in unknown_ids.items() if key.rpartition("/")[2].partition("@")[0] == name]
            if not ids or (len(ids) == 1 and entry.parent in parents):
                yield entry.urn, next(iter(ids), None)


def resolve_creates(state: dict[str, Any], ids: Mapping[str, str | None]) -> None:
    """Records in an exported deployment what the engine would have, had it heard back from each create."""
    pending = state.get("pending_operations") or []
    state["pending_operations"] = [each for each in pending if each["resource"]["urn"] not in ids]
    begun = {each["resource"]["urn"]: each["resource"] for each in pending if each["type"] == "creating"}
    entries = state.setdefault("resources", [])
    for urn, id_ in ids.items():
        if id_:
            _record(entries, urn, id_, begun.get(urn))


def _record(entries: list[dict[str, Any]], urn: str, id_: str, begun: dict[str, Any] | None) -> None:
    """`begun` is None for a replacement whose create is no longer pending. A refresh must follow."""
    old = next((each for each in entries if each["urn"] == urn and not each.get("delete")), None)
    # Each entry must come after all that it depends on, and before all that depends on it.
    place = len(entries)
    new = {**begun, "id": id_, "outputs": _likely_outputs(begun)} if begun else dict(old or {})
    if old and old.get("pendingReplacement"):
        place = entries.index(old)
        del entries[place]
        new.pop("pendingReplacement", None)
    elif old:
        # A later `up` has made another elsewhere, and that one may hold work by now.
        new["delete"] = True
    # A destroy may have removed some since.
    earlier = {each["urn"] for each in entries[:place]}
    new["dependencies"] = [each for each in new.get("dependencies") or () if each in earlier]
    by_input = new.get("propertyDependencies") or {}
    new["propertyDependencies"] = {key: [urn for urn in by_input[key] or () if urn in earlier] for key in by_input}
    entries.insert(place, new)


def _likely_outputs(begun: Mapping[str, Any]) -> Any:
    cloud = cloud_of_cluster(begun["parent"])
    return clouds.deployed(cloud).as_reported(begun["inputs"]) if cloud else begun["inputs"]
