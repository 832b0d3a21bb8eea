"""Tells the formats apart by their keys."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum

from lodger.config.yaml_reader import Document
from lodger.errors import InputError
from lodger.spec.models import CLOUD_NAMES, Azure, ClusterSpec, Gcp, Ssh


class Format(Enum):
    """In the order that breaks a tie."""

    LODGER = "Lodger settings"
    SKY_TASK = "SkyPilot task"
    RAY = "Ray cluster file"
    SKY_CONFIG = "SkyPilot config"


def _keys(top_level: Iterable[str], one_level_down: Iterable[str] = ()) -> frozenset[str]:
    return frozenset(top_level) | {f"*.{key}" for key in one_level_down}


_KEYS = {
    Format.LODGER: _keys(ClusterSpec.model_fields, [*Azure.model_fields, *Gcp.model_fields, *Ssh.model_fields]),
    Format.SKY_TASK: _keys(
        ("name", "resources", "run", "setup", "num_nodes", "envs", "secrets", "managed_secrets", "workdir",
         "file_mounts", "config", "experimental", "service", "pool", "volumes", "event_callback")
    ),
    Format.RAY: _keys(
        ("cluster_name", "provider", "auth", "docker", "available_node_types", "head_node_type", "head_node",
         "worker_nodes", "min_workers", "max_workers", "initialization_commands", "setup_commands",
         "head_setup_commands", "worker_setup_commands", "head_start_ray_commands", "worker_start_ray_commands",
         "rsync_exclude", "rsync_filter")
    ),
    Format.SKY_CONFIG: _keys(
        ("azure", "gcp", "aws", "kubernetes", "oci", "nebius", "slurm", "docker", "jobs", "serve", "allowed_clouds",
         "workspaces", "active_workspace", "api_server", "admin_policy", "provision", "nvidia_gpus", "rbac", "logs",
         "daemons", "db", "spot", "ssh"),
        ("resource_group_vm", "storage_account", "remote_identity", "vpc_name", "subnet_names", "use_internal_ips",
         "force_enable_external_ips", "ssh_proxy_command", "labels", "instance_tags", "capabilities",
         "specific_reservations", "prioritize_reservations", "managed_instance_group", "enable_gvnic",
         "enable_gpu_direct", "placement_policy", "allowed_node_pools", "pod_config"),
    ),
}  # fmt: skip
_PIPELINE_HEADER = {"name", "execution", "primary_tasks", "termination_delay"}


def only_document(documents: Sequence[Document], source: str) -> Document:
    """The one map in a file. SkyPilot lets a header with a name stand before a task."""
    first = documents[0].data
    if len(documents) > 1 and isinstance(first, dict) and set(first) <= _PIPELINE_HEADER:
        documents = documents[1:]
    if not all(isinstance(document.data, dict) for document in documents):
        raise InputError.at(source, "must hold a map of settings, with a `key: value` on each line.")
    if len(documents) == 1:
        return documents[0]
    if recognise(documents[-1]) is Format.SKY_TASK:
        raise InputError.at(
            source,
            "is a multi-task pipeline or job group, and a stack runs one task. Put each in a file of its own.",
        )
    raise InputError.at(source, f"holds {len(documents)} YAML documents. Put each in a file of its own.")


def recognise(document: Document) -> Format:
    data = {key.lower(): value for key, value in document.data.items()}
    if isinstance(config := data.get("config"), dict) and any(key.startswith("lodger:") for key in config):
        raise InputError.at(document.source, "is a stack file. Name its stack, without --from.")
    sections = [data[group] for group in (*CLOUD_NAMES, "ssh") if isinstance(data.get(group), dict)]
    keys = {*data, *(f"*.{key.lower()}" for section in sections for key in section)}
    if list(data) == ["docker"] and isinstance(data["docker"], dict) and list(data["docker"]) == ["run_options"]:
        return Format.SKY_CONFIG
    votes = Counter({each: len(keys & _KEYS[each]) for each in Format})
    best, count = votes.most_common(1)[0]
    if not count or "apiversion" in data:
        raise InputError.at(
            document.source,
            "is not a SkyPilot task or config, a Ray cluster file, or Lodger's own settings. Check the path.",
        )
    return best
