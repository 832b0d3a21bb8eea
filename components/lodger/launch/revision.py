"""What `--from`, `--set` and `--allow-from` change in a stack file that exists.

They apply to the stack's first choice, so the command that made a stack changes nothing after the stack has moved.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from lodger.config.input_files import InputFile, read_layers
from lodger.config.project import Project
from lodger.config.stack_config import CLUSTER, FROM
from lodger.config.target import Target
from lodger.errors import InputError
from lodger.launch.initial_settings import choices, credential_warnings, in_project, paths_from_root, stack_settings
from lodger.launch.stack_draft import StackDraft
from lodger.model.plan import Plan
from lodger.planner.resolve import resolve
from lodger.settings import first_choice
from lodger.settings.layers import Layer, dotted, from_leaves, leaves, merge_layers, overlay, value_at
from lodger.settings.models import SIZE_KEYS

_PLACE = {("cloud",), ("region",), ("zone",)}
_EDITS_FIRST_CHOICE = (
    "This stack has moved, and an option edits the cluster as it was before the move. "
    f"To edit it where it is now, remove {first_choice.KEY} from the stack file."
)


@dataclass(frozen=True)
class Revision:
    text: str
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


def revised(project: Project, stack: str, target: Target, ranges: Sequence[str], folder: Path) -> Revision:
    draft = StackDraft.read(project, stack)
    if not (target.files or target.sets or ranges):
        return Revision(draft.text)
    try:
        revision = _revised(draft, target, ranges, folder)
        edited = replace(draft, text=revision.text).recorded(draft.config, target.set_layers(), target.input_files())
        return replace(revision, text=edited.text)
    except InputError as error:
        if draft.move:
            error.args = (f"{error}\n{_EDITS_FIRST_CHOICE}",)
        raise


def _revised(draft: StackDraft, target: Target, ranges: Sequence[str], folder: Path) -> Revision:
    first, sets, before = draft.at_first_choice(), target.set_layers(), None
    # The edit may be what mends the file.
    with suppress(InputError):
        before = _plan(first)
    edited = _with_files(first, target.input_files(), sets, before, folder)
    if ranges:
        sets.append(_allowing(edited, sets, ranges))
    edited, notes = _with_sets(edited, sets, folder), []
    old, new, moved = leaves(first.config.cluster), leaves(edited.config.cluster), leaves(draft.move)
    keeps_move = moved and not _overlap([path for path in old | new if old.get(path) != new.get(path)], moved)
    if keeps_move:
        notes += [
            f"--set {dotted(path)}: is already the stack's first choice, from which launch moved it. "
            "To go back, put the values of first_choice in their places in the stack file, and remove that key."
            for layer in sets
            for path in leaves(layer.data)
            if path in moved
        ]
    if edited.text == first.text:
        return Revision(draft.text, notes)
    if keeps_move:
        edited = edited.moved(draft.move)
    return Revision(edited.text, notes, credential_warnings(edited.config.cluster, draft.source))


def _plan(draft: StackDraft, sets: Sequence[Layer] = (), files: Sequence[InputFile] = ()) -> Plan:
    layers, problems = draft.config.layers(draft.project.root, files, sets)
    return resolve(layers, draft.stack_id, draft.project.root, leave_open=["key"], earlier=problems)


def _with_files(
    draft: StackDraft, files: Sequence[InputFile], sets: Sequence[Layer], before: Plan | None, folder: Path
) -> StackDraft:
    """The files take the place of those that the stack reads, and of its task. What init wrote down stays."""
    root = draft.project.root
    kept = [in_project(file, root) for file in files]
    if not files or [file and file.path.resolve() for file in kept] == [
        (root / written).resolve() for written in draft.config.texts(FROM)
    ]:
        return draft
    before = before or _plan(draft)
    pinned = choices(before, before.public_keys, before.spec.unique_id, is_new=False)
    layers = read_layers(files, [Layer(CLUSTER, pinned), *sets])
    # A file outside the project is copied into lodger:cluster, so it has to win over its earlier copy.
    copied = merge_layers(layer for layer, file in zip(layers, kept, strict=False) if not file)
    stays = {
        path: value
        for path, value in leaves(draft.config.cluster).items()
        if "task" not in (path[:1] + path[2:3]) and value_at(copied, path) is None
    }
    chosen = overlay(from_leaves(stays), pinned)
    # Mistakes are named by their lines in these files only while the files are still read as such.
    _plan(draft.with_config({FROM: None}).with_cluster(chosen), sets, files)
    settings = stack_settings(files, [], reduce(overlay, (layer.data for layer in sets), chosen), root, folder)
    return draft.with_config({FROM: settings[FROM]}).with_cluster(settings[CLUSTER])


def _allowing(draft: StackDraft, sets: Sequence[Layer], ranges: Sequence[str]) -> Layer:
    """Adds to the ranges, which may hold a teammate's address."""
    present = value_at(merge_layers(draft.config.layers(draft.project.root, (), sets)[0]), ("ssh", "allow_from")) or []
    listed = present if isinstance(present, list) else [present]
    return Layer("--allow-from", {"ssh": {"allow_from": [*listed, *(each for each in ranges if each not in listed)]}})


def _with_sets(draft: StackDraft, sets: Sequence[Layer], folder: Path) -> StackDraft:
    root = draft.project.root
    present = merge_layers(draft.config.layers(root)[0])
    given: dict[str, Any] = reduce(overlay, (layer.data for layer in sets), {})
    resized = {
        path[1]
        for path, value in leaves(given).items()
        if path[0] == "pools" and path[-1] in SIZE_KEYS and value != value_at(present, path)
    }
    # Its state then decides: a deployed pool keeps its machine if that still fits.
    machines = (("pools", pool, "machine") for pool in resized)
    reopened = Layer("lodger launch", from_leaves({path: None for path in machines if value_at(present, path)}))
    plan = _plan(draft, [reopened, *sets])
    found = [paths_from_root(given, root, folder)]
    if value_at(given, ("ssh", "public_key")):
        found.append({"ssh": choices(plan, plan.public_keys, None, is_new=False)["ssh"]})
    cluster: Mapping[str, Any] = reduce(overlay, [reopened.data, given, *found], draft.config.cluster)
    return draft.with_cluster(cluster)


def _overlap(changed: Collection[tuple[str, ...]], moved: Collection[tuple[str, ...]]) -> bool:
    """Whether an edit decides something that the move decided."""

    def subjects(paths: Collection[tuple[str, ...]]) -> set[tuple[str, ...]]:
        return {("place",) if path in _PLACE else path[:-1] if path[-1] in SIZE_KEYS else path for path in paths}

    return bool(subjects(changed) & subjects(moved))
