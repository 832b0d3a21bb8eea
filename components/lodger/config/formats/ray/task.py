"""The commands, files and containers of a Ray cluster file, as the task of `lodger run`."""

import math
from collections.abc import Sequence

from lodger.config.formats.context import Context
from lodger.config.formats.draft import Section
from lodger.config.formats.ray.node_types import NodeType
from lodger.spec.layers import value_at

_COMMANDS = {
    "initialization_commands": "initialization",
    "setup_commands": "setup",
    "head_setup_commands": "head_setup",
    "worker_setup_commands": "worker_setup",
    "head_start_ray_commands": "head_start",
    "worker_start_ray_commands": "worker_start",
}
# Ray's own defaults install a nightly wheel and the autoscaler's cloud libraries, so these stand in for them.
_DEFAULT_COMMANDS = {
    "setup_commands": [
        "command -v ray || { "
        "{ python3 -m venv ~/ray-env || { sudo apt-get update && sudo apt-get install -y python3-venv "
        "&& python3 -m venv ~/ray-env; }; } "
        "&& ~/ray-env/bin/pip install 'ray[default]' && sudo ln -sf ~/ray-env/bin/ray /usr/local/bin/ray; }"
    ],
    "head_start_ray_commands": ["ray stop", "ray start --head --port=6379"],
    "worker_start_ray_commands": ["ray stop", "ray start --address=$RAY_HEAD_IP:6379"],
}
_IMAGE_KEYS = ("image", "head_image", "worker_image")


def read(root: Section, types: Sequence[NodeType], context: Context) -> None:
    _read_commands(root, context)
    _read_files(root)
    _read_docker(root.section("docker"), types, context)
    for node in types:
        if node.entry is not None:
            _read_resources(node.entry.section("resources"), node)
            for key in ("initialization_commands", "worker_setup_commands"):
                node.entry.copy_texts(key, node.path("task", "ray", _COMMANDS[key]))


def _read_commands(root: Section, context: Context) -> None:
    for key, setting in _COMMANDS.items():
        commands = root.texts(key)
        if key in _DEFAULT_COMMANDS and context.stated(key) is None:
            if value_at(context.merged, ("task", "ray", setting)) is None:
                commands = _DEFAULT_COMMANDS[key]
                root.note(
                    key, f"is not set, so Lodger's default applies: see task.ray.{setting} in lodger show --json."
                )
        elif any("--autoscaling-config" in command for command in commands):
            root.note(key, "--autoscaling-config is dropped, because it needs cloud rights on the head.")
        root.put(key, ("task", "ray", setting), commands)


def _read_files(root: Section) -> None:
    mounts = root.section("file_mounts")
    public_key = root.section("auth").text("ssh_public_key")
    for target in mounts.data:
        if public_key and mounts.text(target) == public_key:
            mounts.skip(target, "only the autoscaler needs the public key on the head.")
        else:
            # Ray starts a relative path at the home folder, and Lodger at the task's own.
            mounts.copy(target, ("task", "file_mounts", target if target.startswith(("/", "~")) else f"~/{target}"))
    root.copy_texts("rsync_exclude", ("task", "exclude"))
    root.copy_texts("rsync_filter", ("task", "ignore_files"))
    root.skip(
        ("cluster_synced_files", "file_mounts_sync_continuously"),
        "files go from this computer to the nodes, once in each lodger run.",
    )


def _read_resources(resources: Section, node: NodeType) -> None:
    for name in resources.data:
        if (text := resources.text(name)) is None:
            continue
        try:
            amount = float(text)
        except ValueError:
            amount = math.nan
        if 0 <= amount < math.inf:
            resources.put(name, node.path("task", "ray", "resources", name), int(amount) if amount % 1 == 0 else amount)
        else:
            resources.error(name, "must be a number, 0 or more.")


def _read_docker(docker: Section, types: Sequence[NodeType], context: Context) -> None:
    own = {node.pool: node.entry.section("docker") for node in types if node.entry is not None}
    has_image = any(section.get(key) for section in (docker, *own.values()) for key in _IMAGE_KEYS)
    if not has_image and not value_at(context.merged, ("task", "docker", "image")):
        for section in (docker, *own.values()):
            section.skip(section.data, "no Docker image is set.")
        return
    docker.copy("image", ("task", "docker", "image"))
    docker.copy("container_name", ("task", "docker", "container_name"))
    docker.copy_texts("run_options", ("task", "docker", "run_options"))
    docker.put("pull_before_run", ("task", "docker", "pull"), docker.flag("pull_before_run"))
    docker.skip(
        ("use_podman", "disable_automatic_runtime_detection", "disable_shm_size_detection"),
        "Lodger always starts the container with Docker, in the same way. Add what you need to run_options.",
    )
    for node in types:
        role, target = "head" if node.is_head else "worker", node.path("task", "docker")
        sections = [docker, own[node.pool]] if node.pool in own and not node.is_head else [docker]
        for section in sections:
            section.copy(f"{role}_image", (*target, "image"))
            if options := section.texts(f"{role}_run_options"):
                section.put(f"{role}_run_options", (*target, "run_options"), [*docker.texts("run_options"), *options])
        if node.pool in own and node.is_head:
            own[node.pool].skip(own[node.pool].data, "the head's type takes docker.head_image and head_run_options.")
        elif node.pool in own:
            own[node.pool].put("pull_before_run", (*target, "pull"), own[node.pool].flag("pull_before_run"))
    docker.skip([key for key in docker.unread() if key.startswith(("head_", "worker_"))], "this file has no such node.")
