"""Decides what Lodger writes into a stack file, so that the file gives everyone the cluster that the command saw."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from lodger.config.input_files import PINNED, InputFile, read_layers
from lodger.config.project import Project
from lodger.config.stack_config import CLUSTER, FROM, OVERRIDES, PLACEMENT, StackConfig
from lodger.config.stack_edit import data_in, edited
from lodger.config.stack_file import read_stack_text
from lodger.config.target import Loaded, load
from lodger.config.yaml_reader import Document
from lodger.errors import Finding, Severity
from lodger.model.catalog import GpuRequest, Machine
from lodger.model.plan import Plan
from lodger.planner.task import CREDENTIAL_NAME, is_url
from lodger.settings.layers import KeyPath, Layer, dotted, merge, merge_layers, nest, overlay, value_at
from lodger.settings.models import ClusterSpec, Pool

#: It matches a credential's name before a long word that is no variable, path or placeholder, and a password in a URL.
_CREDENTIAL = re.compile(rf"""{CREDENTIAL_NAME}[= ]["']?\w[\w+/=.-]{{7,}}|://[^\s/:@]+:[^\s/@$]+@""", re.IGNORECASE)


_COMMENTS = {
    PLACEMENT: "lodger launch moved the stack here. Removing this moves it back, and replaces its nodes.",
    OVERRIDES: "Lodger keeps these digests, to notice an edit that this file would hide.",
}


def config_text(project: Project, text: str, source: str, config: StackConfig) -> str:
    """Returns a stack file's text, edited to give `config`. The text is the same if it already does."""
    before = project.config_in(read_stack_text(text, source))
    keys = (FROM, CLUSTER, PLACEMENT, OVERRIDES)
    # A file in a stored format is converted only along with a real change.
    if all((before.with_values({}).structured(key) or None) == (config.structured(key) or None) for key in keys):
        return text
    shared = project.config_in(Document(source, {"config": {}}))
    data = data_in(text, source)
    written = dict(data.get("config") or {})
    # A project that is called lodger may leave out the prefix.
    spelling = {key: key for key in keys} | {project.full_key(key): key for key in written}
    for key in keys:
        if not (value := config.structured(key)) or value == shared.structured(key):
            written.pop(spelling[key], None)
        elif value != before.structured(key):
            written[spelling[key]] = value
    comments = {("config", spelling[key]): comment for key, comment in _COMMENTS.items()}
    return edited(text, {**data, "config": written}, source, comments=comments)


def load_with_fallbacks(config: StackConfig, seen: Plan, root: Path) -> Loaded:
    """Loads the config that was written for the plan `seen`, and adds that plan's fallbacks if it has lost them."""
    loaded, wanted = load(config, seen.stack, root, leave_open=["key"]), seen.spec.fallbacks
    if loaded.plan.spec.fallbacks == wanted:
        return loaded
    config = config.with_cluster({**config.cluster, "fallbacks": None if wanted is None else list(wanted)})
    return load(config, seen.stack, root, leave_open=["key"])


def credential_warnings(cluster: Mapping[str, Any], file_name: str) -> list[Finding]:
    message = (
        f"looks like it holds a credential, and is now in {file_name} as plain text. Before you commit the file, "
        "take the value out, list a name for it under task.secrets, and export that before lodger run."
    )
    paths = dict.fromkeys(path for path, text in _texts(cluster, ()) if _CREDENTIAL.search(text))
    return [Finding(dotted(path), message, Severity.WARNING, path=path) for path in paths]


def _texts(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, str) and "task" in path:
        yield path, f"{path[-1]}={value}"


def choices(plan: Plan, public_keys: Sequence[str], unique_id: str | None, *, is_new: bool) -> dict[str, Any]:
    """Returns what Lodger chose or looked up, and what would replace the nodes were it to drift with a file.

    Unless the stack `is_new`, only its state knows what was chosen, so what the settings leave open stays open.
    """
    given = plan.spec.model_dump()
    pinned = [pool for pool in plan.pools if is_new or pool.settings.machine]
    return {
        **merge_layers(Layer("", nest(path, value_at(given, path))) for path in PINNED if path[0] == plan.cloud),
        "name": plan.name,
        "unique_id": unique_id,
        "cloud": plan.cloud,
        "region": plan.region,
        "zone": plan.zone if is_new else plan.spec.zone,
        "ssh": {"public_key": public_keys[0] if len(public_keys) == 1 else list(public_keys) or None},
        "pools": {pool.name: _machine_settings(pool.settings, pool.machine) for pool in pinned},
    }


def _machine_settings(pool: Pool, machine: Machine) -> dict[str, str]:
    if machine.tpu:
        # Its name decides the machine, so Lodger chose nothing.
        return {}
    # A machine's name does not tell which GPU was attached. Elsewhere `gpus` stays the file's, so that
    # an edit there is reported as a conflict with the machine.
    gpu, asked = machine.gpu, [str(GpuRequest.parse(each)) for each in pool.gpus]
    is_open = machine.gpu_is_attached and asked != [str(gpu)]
    return {"machine": machine.name, **({"gpus": str(gpu)} if is_open else {})}


def stack_settings(
    files: Sequence[InputFile], sets: Sequence[Layer], chosen: Mapping[str, Any], root: Path, folder: Path
) -> dict[str, Any]:
    """Returns the keys of the stack's config, with None for one that it must not have. init runs in `folder`."""
    overrides = [*sets, Layer("lodger init", chosen)]
    layers = read_layers(files, overrides)
    wanted = merge_layers([*layers, *overrides])
    wanted = _without_empty_groups(merge(wanted, paths_from_root(wanted, root, folder)))
    kept = {index: in_project(file, root) for index, file in enumerate(files)}
    from_files = [file for file in kept.values() if file]

    # A kept file reads differently with other settings over it, so start from all that no kept file gives.
    cluster = _difference(merge_layers(layer for index, layer in enumerate(layers) if kept[index]), wanted)
    cluster = overlay(cluster, merge({}, chosen))
    below = merge_layers(read_layers(from_files, [Layer(CLUSTER, cluster)]))
    cluster = _without_empty_groups(overlay(cluster, _difference(merge(below, cluster), wanted)))

    if from_files:
        cluster = overlay(_unset(chosen["cloud"]), cluster)

    return {
        **{key: value for layer in layers for key, value in layer.provider_config.items()},
        FROM: [file.source for file in from_files] or None,
        CLUSTER: {key: cluster[key] for key in ClusterSpec.model_fields if key in cluster},
    }


def _unset(cloud: str) -> dict[str, Any]:
    """Returns nulls that keep a file from moving the cluster later. A missing project still has to be given."""
    paths = [path for path in PINNED if path[0] in ("zone", cloud) and path[-1] != "project"]
    return reduce(overlay, (nest(path, None) for path in paths), {})


def in_project(file: InputFile, root: Path) -> InputFile | None:
    path = file.path.resolve()
    if not path.is_relative_to(root.resolve()):
        return None
    return replace(file, source=path.relative_to(root.resolve()).as_posix(), from_command_line=False)


def paths_from_root(settings: Mapping[str, Any], root: Path, folder: Path) -> dict[str, Any]:
    """SkyPilot and Ray read a relative path from the current folder, and a stack from its project's root."""

    def from_root(path: str) -> str:
        is_relative = not path.startswith("~") and not Path(path).is_absolute() and not is_url(path)
        return Path(os.path.relpath(folder / path, root)).as_posix() if is_relative else path

    if folder == root:
        return {}
    workdir, mounts = (value_at(settings, ("task", key)) for key in ("workdir", "file_mounts"))
    task: dict[str, Any] = {"workdir": from_root(workdir)} if workdir else {}
    return {"task": task | ({"file_mounts": {to: from_root(path) for to, path in mounts.items()}} if mounts else {})}


def _without_empty_groups(settings: Mapping[str, Any]) -> dict[str, Any]:
    # An empty `identity` is a setting: it asks for one.
    return {key: value for key, value in settings.items() if value != {} or key == "identity"}


def _difference(below: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the least that gives `wanted` when it is merged over `below`."""
    changes: dict[str, Any] = {key: None for key in below if key not in wanted and below[key] != {}}
    for key, value in wanted.items():
        if isinstance(value, Mapping) and isinstance(below.get(key), Mapping):
            changes |= {key: inner} if (inner := _difference(below[key], value)) else {}
        elif value != below.get(key):
            changes[key] = value
    return changes
