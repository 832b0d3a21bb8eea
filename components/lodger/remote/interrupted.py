"""Makes the state safe to act on: in line with the cloud after Pulumi was killed, and with its groups retained."""

from collections.abc import Iterator
from typing import Any

from lodger import clouds
from lodger.remote.engine import Engine
from lodger.remote.export import Export
from lodger.remote.leftovers import GROUP_TYPES, cluster_entries, doomed_groups, find_remains
from lodger.spec.models import CLOUD_NAMES


def settled_state(engine: Engine) -> Export:
    export = _after_a_kill(engine, Export.read(engine.project.root, engine.stack))
    # Earlier releases did not retain a generated group.
    if generated := [each.urn for each in doomed_groups(export) if each.cloud]:
        engine.retain(generated)
        return Export.read(engine.project.root, engine.stack)
    return export


def _after_a_kill(engine: Engine, export: Export) -> Export:
    """What the killed run was creating joins the state if the cloud has it, and is forgotten if not.

    A create stays pending where the cloud cannot tell, or where its name could be a teammate's.
    """
    if not export.was_killed:
        return export
    # This fails while another Pulumi is at work, whose operations are pending too.
    engine.refresh()
    export = Export.read(engine.project.root, engine.stack)
    if ids := dict(_outcomes(export)) if export.pending_creates else None:
        with engine.editing_state() as state:
            _resolve(state, ids)
        for urn in (urn for urn, id_ in ids.items() if id_):
            engine.listener.note(f"A Pulumi that was killed has made {ids[urn]}. It is now in the state.")
        engine.refresh()
        export = Export.read(engine.project.root, engine.stack)
    return export


def _outcomes(export: Export) -> Iterator[tuple[str, str | None]]:
    """By the URN of each pending create that can be settled, the id of what it made."""
    # The next `up` finds a group that is there, and so does `down`.
    yield from ((each.urn, None) for each in export.pending_creates if each.cloud and each.type in GROUP_TYPES)
    remains = find_remains(export)
    if remains.unknown or remains.may_be_a_teammates:
        return
    known = {value.lower() for entry in export.resources for value in (entry.urn, entry.id)}
    unknown_ids = [each.id for each in (*remains.left, *remains.kept) if each.id.lower() not in known]
    for cloud in CLOUD_NAMES:
        for entry in (each for each in cluster_entries(export, cloud) if not each.id and each.type not in GROUP_TYPES):
            name = clouds.state(cloud).made_name(entry)
            ids = [id_ for id_ in unknown_ids if id_.lower().rpartition("/")[2].partition("@")[0] == name]
            # With the URN in the state it was to be a replacement, which only the engine can record.
            fits = entry.urn.lower() not in known and entry.parent.lower() in known
            if name and (not ids or (len(ids) == 1 and fits)):
                yield entry.urn, next(iter(ids), None)


def _resolve(state: dict[str, Any], ids: dict[str, str | None]) -> None:
    pending = state.get("pending_operations") or []
    state["pending_operations"] = [each for each in pending if each["resource"]["urn"] not in ids]
    made = {urn: each["resource"] for each in pending if ids.get(urn := each["resource"]["urn"])}
    # The refresh that follows reads the true outputs.
    state.setdefault("resources", []).extend(
        {**entry, "id": ids[urn], "outputs": entry["inputs"]} for urn, entry in made.items()
    )
