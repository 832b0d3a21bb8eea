"""The `workdir` and `file_mounts` of a SkyPilot task: local files, a Git repository and buckets.

A bucket that Lodger cannot mount is no error here. It is handed on, so that `show` warns and `run` refuses.
"""

import posixpath

from lodger.config.formats.draft import Section
from lodger.spec.layers import value_at
from lodger.spec.values import without_credentials
from lodger.task.variables import Variables, fill_in, names_in

_SCHEMES = {"gcs": "gs", "gcp": "gs", "azure": "az"}
_MODES = {"mount": "mount", "mount_cached": "mount", "copy": "copy"}
_LONGEST_PATH = 4096


def read(task: Section, variables: Variables, cloud: str | None) -> None:
    _read_workdir(task, variables)
    _read_volumes(task, variables)
    mounts = task.section("file_mounts")
    for key in mounts.data:
        if isinstance(mounts.get(key), dict):
            _read_storage(mounts, key, variables, cloud)
        elif written := mounts.text(key):
            source = _filled_in(mounts, key, written, variables)
            if "://" in source:
                _put_mount(mounts, key, source, {"mode": "copy"}, variables)
            else:
                _put_copy(mounts, key, key, source, variables)
    if any(value_at(task.draft.data, ("task", key)) for key in ("workdir", "file_mounts")):
        task.draft.put(("task", "ignore_files"), [".skyignore", ".gitignore"])


def _filled_in(section: Section, key: str, text: str, variables: Variables) -> str:
    if sum(len(variables.get(name) or "") for name in names_in(text)) > _LONGEST_PATH:
        section.error(key, "is too long for a path once its variables are filled in. Shorten them.")
        return text
    return fill_in(text, variables)


def _is_complete(section: Section, key: str, text: str, variables: Variables) -> bool:
    unknown = next((name for name in names_in(text) if variables.get(name, "") is None), None)
    if unknown:
        fix = f"Pass --set task.envs.{unknown}=VALUE, or write the path."
        section.warn(key, f"not used, because ${unknown} has no value yet. {fix}")
    return unknown is None


def _read_workdir(task: Section, variables: Variables) -> None:
    is_git = isinstance(task.get("workdir"), dict)
    section, key = (task.section("workdir"), "url") if is_git else (task, "workdir")
    place = _filled_in(section, key, section.text(key) or "", variables)
    ref = _filled_in(section, "ref", section.text("ref") or "HEAD", variables) if is_git else ""
    if place and _is_complete(section, key, f"{place} {ref}", variables):
        section.put(key, ("task", "workdir"), place)
        section.put(key, ("task", "workdir_ref"), ref)


def _read_volumes(task: Section, variables: Variables) -> None:
    """Each becomes a mount that names no bucket yet. The task then cannot run and leave its data on the boot disk."""
    volumes = task.section("volumes")
    for key in volumes.data:
        volumes.note(key, "Lodger has no volumes. Name a bucket for it, or set its mount to null and use a data disk.")
        _put_mount(volumes, key, None, {"mode": "mount"}, variables)
    if task.get("volume_mounts") is not None:
        task.error("volume_mounts", "is not supported. Use a bucket under file_mounts, or a data disk.")


def _put_copy(mounts: Section, key: str, target: str, source: str, variables: Variables) -> None:
    target = _filled_in(mounts, key, target, variables)
    if not source.strip():
        mounts.skip(key, "its source is empty once the variables are filled in.")
    elif target and _is_complete(mounts, key, f"{source} {target}", variables):
        mounts.put(key, ("task", "file_mounts", target), source)


def _read_storage(mounts: Section, key: str, variables: Variables, cloud: str | None) -> None:
    storage = mounts.section(key)

    def text(name: str) -> str:
        return _filled_in(storage, name, storage.text(name) or "", variables).strip()

    sources = [_filled_in(storage, "source", each, variables).strip() for each in storage.texts("source")]
    name, store, mode = text("name"), text("store").lower(), _MODES.get(text("mode").lower() or "mount")
    url = next((source for source in sources if "://" in source), None)
    local = [] if url else sources
    if mode is None:
        storage.warn("mode", "is not MOUNT, MOUNT_CACHED or COPY, so it is taken for MOUNT.")
    if storage.flag("persistent") is False:
        storage.note("persistent", "has no effect, because Lodger never deletes a bucket.")
    config = storage.section("config")
    read_only = config.section("mount").flag("read_only") or config.section("mount_cached").flag("read_only")
    read_only = read_only or text("type").upper().endswith("_RO")
    for section in (config.section("mount"), config.section("mount_cached"), config):
        section.skip(section.unread(), "every mount gets the same settings of rclone.")
    if local and mode == "copy":
        mounts.note(key, "is copied straight to the nodes, and not by way of a bucket.")
        for source in local:
            is_listed = isinstance(storage.get("source"), list)
            target = posixpath.join(key, posixpath.basename(source.rstrip("/"))) if is_listed else key
            _put_copy(mounts, key, target, source, variables)
        return
    scheme = _SCHEMES.get(store or cloud or "", store)
    url = url or (f"{scheme}://{name}" if name and scheme else None)
    if local:
        storage.warn("source", f"is not uploaded to {url or 'the bucket'}. Upload it yourself, or set mode: COPY.")
    _put_mount(mounts, key, url, {"mode": mode or "mount", **({"read_only": True} if read_only else {})}, variables)


def _put_mount(mounts: Section, key: str, url: str | None, settings: dict[str, object], variables: Variables) -> None:
    target = _filled_in(mounts, key, key, variables).strip()
    if not target or not f"{target}{url}".isprintable():
        mounts.warn(key, "not used, because its path is empty or is not one line.")
        return
    try:
        source = {"source": without_credentials(url)} if url else {}
    except ValueError as error:
        mounts.warn(key, str(error))
        source = {}
    mounts.put(key, ("task", "mounts", target), {**source, **settings})
