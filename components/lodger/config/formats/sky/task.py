"""A SkyPilot task: one pool, and what `lodger run` does on it."""

import re

from lodger.config.formats.cluster_name import read_cluster_name
from lodger.config.formats.context import Context
from lodger.config.formats.draft import Draft, Section
from lodger.config.formats.sky import files as sky_files
from lodger.config.formats.sky import resources as sky_resources
from lodger.errors import closest
from lodger.spec.layers import value_at
from lodger.spec.task import VARIABLE_NAME
from lodger.task.registry import host_of
from lodger.task.variables import SET_BY_LODGER, Variables

_REGISTRY_PASSWORD = "SKYPILOT_DOCKER_PASSWORD"
#: A task that misspells one of these would run, but not do its work.
_VITAL_KEYS = ("envs", "file_mounts", "num_nodes", "resources", "run", "secrets", "setup", "workdir")
_NO_SERVER = "it needs SkyPilot's own server."
_UNUSED = {
    "service": "Lodger makes one fixed cluster, with no replicas or load balancer.",
    "pool": "Lodger has no job queue. num_nodes sets the cluster's size.",
    "managed_secrets": f"{_NO_SERVER} List the names under secrets, and export them before lodger run.",
    "api_server_access": _NO_SERVER,
    "event_callback": _NO_SERVER,
    "inputs": "Lodger does not weigh the cost of moving data.",
    "outputs": "Lodger does not weigh the cost of moving data.",
}


def read(draft: Draft, context: Context) -> None:
    task = draft.root
    draft.add_pool(sky_resources.POOL, sky_resources.DEFAULT_SIZE)
    read_cluster_name(task, "name")
    task.put("num_nodes", ("pools", sky_resources.POOL, "count"), task.count("num_nodes"))
    sky_resources.read(task.section("resources"), context)
    task.copy("setup", ("task", "setup"))
    task.copy("run", ("task", "run"))
    variables = _read_variables(task, context)
    _warn_of_unset_variables(task, variables)
    _read_registry_login(task, variables)
    sky_files.read(task, variables, context.location.cloud)
    task.skip_each(_UNUSED)
    for key in task.unread():
        if meant := closest(key, _VITAL_KEYS):
            task.error(key, f"is not a key of a task. Did you mean '{meant}'?")


def _read_variables(task: Section, context: Context) -> Variables:
    later = value_at(context.later, ("task", "envs"))
    given = {name: str(value) for name, value in later.items()} if isinstance(later, dict) else {}
    secrets = _secret_names(task)
    envs = task.section("envs")
    values: dict[str, str | None] = {}
    for name in envs.data:
        value = envs.raw(name)
        if (name == _REGISTRY_PASSWORD and value != "") or name in secrets:
            secrets.append(name)
            envs.note(name, "is a secret, so its value is not kept. Export it before lodger run.")
        elif value is None:
            values[name] = None
        else:
            values[name] = _env_text(envs, name)
            task.draft.put(("task", "envs", name), values[name], envs.at(name))
    required = [name for name, value in values.items() if value is None and name not in given]
    task.put("envs", ("task", "required_envs"), required)
    task.put("secrets", ("task", "secrets"), list(dict.fromkeys(secrets)))
    return values | given | dict.fromkeys(secrets)


def _warn_of_unset_variables(task: Section, variables: Variables) -> None:
    for key in ("setup", "run"):
        script = task.get(key)
        names = dict.fromkeys(re.findall(r"\$\{?(SKYPILOT_\w+)", script) if isinstance(script, str) else ())
        unset = [name for name in names if name not in variables and name not in SET_BY_LODGER]
        if unset := [name for name in unset if f"{name}=" not in script]:
            task.warn(key, f"uses {', '.join(unset)}, which Lodger does not set. Give a value under envs.")


def _read_registry_login(task: Section, variables: Variables) -> None:
    """With an empty password, SkyPilot signs in with the node's identity."""
    image, server = value_at(task.draft.data, ("task", "docker", "image")), variables.get("SKYPILOT_DOCKER_SERVER")
    if not image:
        return
    server = re.sub(r"^https?://|^(index\.)?docker\.io.*|/+$", "", (server or "").strip())
    if server and not host_of(image):
        task.put("envs", ("task", "docker", "image"), f"{server}/{image}")
    if variables.get(_REGISTRY_PASSWORD, "") is None:
        task.put("envs", ("task", "docker", "password_secret"), _REGISTRY_PASSWORD)
        task.put("envs", ("task", "docker", "username"), variables.get("SKYPILOT_DOCKER_USERNAME"))


def _env_text(envs: Section, name: str) -> str:
    """The text that SkyPilot would hand to the commands, which were written for it."""
    value, written = envs.raw(name), envs.text(name)
    if isinstance(value, list | dict):
        return ""
    if not isinstance(value, str) and str(value) != written:
        envs.note(name, f"is {value} on the nodes, as with SkyPilot. Put {written} in quotes to keep it as it is.")
    return str(value)


def _secret_names(task: Section) -> list[str]:
    """No message repeats what stands here: a value may have slipped into a name's place."""
    if isinstance(task.get("secrets"), dict):
        section = task.section("secrets")
        with_value = [name for name in section.data if section.get(name) is not None]
        names = [name.removeprefix("secrets:") for name in section.data]
    else:
        with_value, names = [], [text.strip().removeprefix("secrets:") for text in task.texts("secrets")]
    names = [re.sub(r"^(personal|workspace|global)\.", "", name) for name in names]
    if not all(re.fullmatch(VARIABLE_NAME, name) for name in names):
        task.error("secrets", "must hold names of variables, like `HF_TOKEN: null`.")
        return []
    if with_value:
        task.note("secrets", f"values in the file are not kept. Export {', '.join(with_value)} before lodger run.")
    return names
