"""A SkyPilot task: one pool, and what `lodger run` does on it."""

import re
import shlex
from collections.abc import Mapping

from lodger.formats import sky_resources
from lodger.formats.cluster_name import read_cluster_name
from lodger.formats.context import Context
from lodger.formats.draft import Draft, Section
from lodger.spec.layers import value_at
from lodger.spec.task import VARIABLE_NAME

_VARIABLE = re.compile(rf"\$(?:\{{({VARIABLE_NAME})\}}|({VARIABLE_NAME}))")
_REGISTRY_PASSWORD = "SKYPILOT_DOCKER_PASSWORD"
_LOGIN = (
    'printenv SKYPILOT_DOCKER_PASSWORD | docker login --username "$SKYPILOT_DOCKER_USERNAME" --password-stdin '
    '"$SKYPILOT_DOCKER_SERVER"'
)
#: The variables of SkyPilot's that `lodger run` sets too.
_PROVIDED = re.compile(r"SKYPILOT_((SETUP_)?(NODE_RANK|NODE_IPS|NUM_GPUS_PER_NODE)|NUM_NODES|TASK_ID)")
_IS_BUCKET = "Lodger neither makes nor mounts buckets. Fetch or mount it in setup."
_NO_SERVER = "it needs SkyPilot's own server."
_UNUSED = {
    "service": "Lodger makes one fixed cluster, with no replicas or load balancer.",
    "pool": "Lodger has no job queue. num_nodes sets the cluster's size.",
    "volumes": "nodes get a boot disk only. Raise resources.disk_size instead.",
    "volume_mounts": "nodes get a boot disk only. Raise resources.disk_size instead.",
    "managed_secrets": f"{_NO_SERVER} List the names under secrets, and export them before lodger run.",
    "api_server_access": _NO_SERVER,
    "event_callback": _NO_SERVER,
    "inputs": "Lodger does not weigh the cost of moving data.",
    "outputs": "Lodger does not weigh the cost of moving data.",
}

#: Each variable's value, or None for one that is known only to `lodger run`.
Variables = Mapping[str, str | None]


def read(draft: Draft, context: Context) -> None:
    task = draft.root
    draft.add_pool(sky_resources.POOL, ("cpus", "8+"))
    read_cluster_name(task, "name")
    task.put("num_nodes", ("pools", sky_resources.POOL, "count"), task.count("num_nodes"))
    sky_resources.read(task.section("resources"), context)
    task.copy("setup", ("task", "setup"))
    task.copy("run", ("task", "run"))
    variables = _read_variables(task, context)
    _note_unset_variables(task, variables)
    _note_registry_login(task, variables, context)
    _read_workdir(task, variables)
    _read_mounts(task.section("file_mounts"), variables)
    if any(value_at(draft.data, ("task", key)) for key in ("workdir", "file_mounts")):
        draft.put(("task", "ignore_files"), [".skyignore", ".gitignore"])
    task.skip_each(_UNUSED)


def _read_variables(task: Section, context: Context) -> Variables:
    later = value_at(context.later, ("task", "envs"))
    given = {name: str(value) for name, value in later.items()} if isinstance(later, dict) else {}
    secrets = _secret_names(task)
    envs = task.section("envs")
    values: dict[str, str | None] = {}
    for name in envs.data:
        value = envs.raw(name)
        if name == _REGISTRY_PASSWORD or name in secrets:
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


def _note_unset_variables(task: Section, variables: Variables) -> None:
    for key in ("setup", "run"):
        script = task.get(key)
        names = dict.fromkeys(re.findall(r"\$\{?(SKYPILOT_\w+)", script) if isinstance(script, str) else ())
        unset = [name for name in names if name not in variables and not _PROVIDED.fullmatch(name)]
        if unset := [name for name in unset if f"{name}=" not in script]:
            task.note(key, f"uses {', '.join(unset)}, which Lodger does not set. Give a value under envs.")


def _note_registry_login(task: Section, variables: Variables, context: Context) -> None:
    if _REGISTRY_PASSWORD in variables and not value_at(context.merged, ("task", "ray", "initialization")):
        setting = shlex.quote(f"task.ray.initialization={_LOGIN}")
        key = "envs" if task.section("envs").mentions(_REGISTRY_PASSWORD) else "secrets"
        task.note(key, f"Lodger logs in to no registry by itself. On an image that has Docker, pass --set {setting}")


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


def _substituted(section: Section, key: str, text: str, variables: Variables) -> str | None:
    """`text` with the task's variables filled in. Others stay as they are, as in SkyPilot."""
    names = [found[1] or found[2] for found in _VARIABLE.finditer(text)]
    if unknown := [name for name in names if variables.get(name, "") is None]:
        section.skip(
            key, f"${unknown[0]} has no value yet. Pass --set task.envs.{unknown[0]}=VALUE, or write the path."
        )
        return None
    if sum(len(variables.get(name) or "") for name in names) > 4096:
        section.error(key, "is too long for a path once its variables are filled in. Shorten them.")
        return None
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]) or "", text)


def _read_workdir(task: Section, variables: Variables) -> None:
    if isinstance(task.get("workdir"), dict):
        task.skip("workdir", "Lodger copies local folders only. Clone the repository in setup.")
    elif folder := task.text("workdir"):
        task.put("workdir", ("task", "workdir"), _substituted(task, "workdir", folder, variables))


def _read_mounts(mounts: Section, variables: Variables) -> None:
    for key in mounts.data:
        if isinstance(mounts.get(key), dict):
            mounts.skip(key, _IS_BUCKET)
        elif (written := mounts.text(key)) and (source := _substituted(mounts, key, written, variables)) is not None:
            if "://" in source:
                mounts.skip(key, _IS_BUCKET)
            elif not source.strip():
                mounts.skip(key, "its source is empty once the variables are filled in.")
            elif target := _substituted(mounts, key, key, variables):
                mounts.put(key, ("task", "file_mounts", target), source)
