"""Reads a SkyPilot config, which is a file of its own or the `config` of a task."""

from fnmatch import fnmatchcase
from typing import Protocol

from lodger.config.draft import Context, Draft, Section, read_internal_ips
from lodger.config.skypilot import azure, gcp
from lodger.settings.layers import value_at
from lodger.settings.models import CLOUD_NAMES


class CloudReader(Protocol):
    def is_machine(self, name: str) -> bool: ...
    def is_region(self, name: str) -> bool: ...
    def read_config(self, section: Section, context: Context) -> None: ...


READERS: dict[str, CloudReader] = {"azure": azure, "gcp": gcp}

_IDENTITY_MODES = ("local_credentials", "service_account", "no_upload")
_OTHER_CLOUDS = ("aws", "kubernetes", "oci", "nebius", "slurm", "ssh", "lambda", "runpod", "vast", "ibm")
_SERVER_KEYS = (
    "jobs", "serve", "spot", "api_server", "admin_policy", "provision", "rbac", "logs", "daemons", "dashboard",
    "metrics", "db", "plugins", "data", "workspace", "workspace_config",
)  # fmt: skip
_UNUSED = {
    **dict.fromkeys(_OTHER_CLOUDS, "it is for another cloud."),
    **dict.fromkeys(_SERVER_KEYS, "it sets up SkyPilot's own server and controllers."),
    "allowed_clouds": "Lodger does not pick among clouds: the task or the `cloud` setting names one.",
    "hooks": "Lodger runs nothing when a node stops or is evicted.",
    "nvidia_gpus": "Lodger leaves the GPUs' settings as the image has them.",
}
_UNUSED_IN_CLOUD = {
    "capabilities": "Lodger uses the cloud for compute only.",
    "prioritize_reservations": "GCP itself uses a matching open reservation first.",
    "enable_gpu_direct": "GPUDirect's extra networks are not set up.",
}


def read(draft: Draft, context: Context) -> None:
    _read_workspaces(draft.root, context)
    _read_config(draft.root, context)


def read_in_task(draft: Draft, context: Context) -> None:
    _read_config(draft.root.section("experimental").section("config_overrides"), context)
    _read_config(draft.root.section("config"), context)


def _read_config(config: Section, context: Context) -> None:
    cloud = context.location.cloud
    config.skip([each for each in CLOUD_NAMES if each != cloud], "the cluster is on another cloud.")
    if cloud:
        section = config.section(cloud)
        _read_common(section, context)
        READERS[cloud].read_config(section, context)
        section.skip_each(_UNUSED_IN_CLOUD)
    docker = config.section("docker")
    if value_at(context.merged, ("task", "docker", "image")):
        docker.copy_texts("run_options", ("task", "docker", "run_options"))
    else:
        docker.skip("run_options", "the task has no Docker image.")
    config.skip_each(_UNUSED)


def _read_workspaces(config: Section, context: Context) -> None:
    config.text("active_workspace")
    active = str(context.stated("active_workspace") or "default")
    workspaces = config.section("workspaces")
    workspace = workspaces.section(active)
    if context.location.cloud == "gcp":
        workspace.section("gcp").copy("project_id", ("gcp", "project"))
    workspace.skip_rest("Lodger takes only the GCP project from a workspace.")
    workspaces.skip_rest(f"active_workspace is {active}.")


def _read_common(section: Section, context: Context) -> None:
    section.copy_tags("instance_tags")
    section.copy_tags("labels")
    read_internal_ips(section)
    _read_identity(section, context)
    if not isinstance(section.get("ssh_proxy_command"), dict):
        _put_proxy_command(section, "ssh_proxy_command")
    elif region := context.location.region:
        by_region = section.section("ssh_proxy_command")
        if not by_region.mentions(region) and value_at(context.later, ("ssh", "proxy_command")) is None:
            section.error(
                "ssh_proxy_command",
                f"has no entry for {region}. Add one, or pass --set region= one of {', '.join(by_region.data)}.",
            )
        _put_proxy_command(by_region, region)
        by_region.skip_rest(f"the cluster is in {region}.")


def _put_proxy_command(section: Section, key: str) -> None:
    section.put(key, ("ssh", "proxy_command"), (section.text(key) or "").strip())


def _read_identity(section: Section, context: Context) -> None:
    identity = _identity_for(section, context.merged.get("name"))
    if identity and identity.lower() in _IDENTITY_MODES:
        _no_identity(section, context)
    elif identity:
        section.put("remote_identity", ("identity", "existing"), identity)


def _identity_for(section: Section, cluster: object) -> str | None:
    """A list maps patterns of cluster names to identities, and the first match counts."""
    if not isinstance(section.get("remote_identity"), list | dict):
        return (section.text("remote_identity") or "").strip()
    rules = [(pattern, each.text(pattern)) for each in section.sections("remote_identity") for pattern in each.data]
    name = str(cluster or "")
    identity = next((identity for pattern, identity in rules if fnmatchcase(name, pattern)), None)
    if not name:
        section.note("remote_identity", "only '*' can match a cluster with no name of its own. Pass --set name=NAME")
    elif identity is None:
        section.skip("remote_identity", f"no pattern matches the cluster's name, {name}.")
    return identity


def _no_identity(section: Section, context: Context) -> None:
    section.note("remote_identity", "nodes get no credentials, and no identity unless the `identity` setting asks.")
    if value_at(context.earlier, ("identity",)) == {"existing": value_at(context.earlier, ("identity", "existing"))}:
        section.draft.put(("identity",), None, section.at("remote_identity"))
