"""A Ray cluster file, in today's form or the legacy one: a pool of fixed size for each node type."""

from collections.abc import Sequence
from typing import Protocol

from lodger.config.formats.cluster_name import read_cluster_name
from lodger.config.formats.context import Context
from lodger.config.formats.draft import Draft, Section
from lodger.config.formats.location import Location, put_region, refuse_cloud
from lodger.config.formats.ray import azure, gcp, task
from lodger.config.formats.ray.node_types import NO_SCALING, NodeType, read_types
from lodger.spec.layers import merge, value_at

_SCALING_KEYS = (
    "max_workers", "upscaling_speed", "idle_timeout_minutes", "initial_workers", "autoscaling_mode",
    "target_utilization_fraction",
)  # fmt: skip
_UNUSED = {
    **dict.fromkeys(_SCALING_KEYS, NO_SCALING),
    "no_restart": "lodger run always runs the start commands.",
    "metadata": "it is for tools around Ray.",
}


class _CloudReader(Protocol):
    REGION_KEY: str

    def zone_of(self, provider: Section) -> str | None: ...
    def read(self, provider: Section, types: Sequence[NodeType], context: Context) -> None: ...


_READERS: dict[str | None, _CloudReader] = {"azure": azure, "gcp": gcp}


def location_of(provider: Section) -> Location:
    cloud = provider.word("type")
    reader = _READERS.get(cloud)
    return Location(cloud, provider.word(reader.REGION_KEY), reader.zone_of(provider)) if reader else Location(cloud)


def read(draft: Draft, context: Context) -> None:
    root, provider = draft.root, draft.root.section("provider")
    own, cloud = location_of(provider), context.location.cloud
    if own.cloud and own.cloud != cloud:
        refuse_cloud(provider, "type", [own.cloud], cloud)
        return
    provider.put("type", ("cloud",), own.cloud)
    read_cluster_name(root, "cluster_name")
    _read_auth(root.section("auth"))
    types = read_types(root, context)
    if reader := _READERS.get(cloud):
        key = reader.REGION_KEY
        put_region(provider, key, Location(cloud, provider.word(key)), context.location)
        if (private := provider.flag("use_internal_ips")) is not None:
            provider.put("use_internal_ips", ("public_ips",), "none" if private else "all")
        reader.read(provider, types, context)
    provider.skip("cache_stopped_nodes", "destroy always deletes the nodes. Pause them with: lodger stop")
    task.read(root, types, context)
    root.put("auth_mode", ("task", "envs", "RAY_AUTH_MODE"), root.word("auth_mode"))
    root.skip_each(_UNUSED)
    if types:
        draft.note((), f"{NO_SCALING} The head is one node, and each type has min_workers more: see pools.NAME.count.")
        _warn_of_no_workers(root, types, context)
    if types and all(value_at(each, ("identity",)) is None for each in (draft.data, context.merged)):
        draft.note(
            provider.path,
            "Ray gives its nodes a cloud identity, and Lodger gives them none. "
            "If a command needs one, as az login --identity and gcloud do, set identity.grants or identity.existing.",
        )


def _warn_of_no_workers(root: Section, types: Sequence[NodeType], context: Context) -> None:
    """Ray would start workers on demand."""
    settings = merge(merge(context.earlier, root.draft.data), context.later)
    pools = settings.get("pools")
    counts = [value_at(pools, (name, "count")) for name in pools] if isinstance(pools, dict) else []
    if sum(count if isinstance(count, int) else 1 for count in counts) > 1 or str(root.raw("max_workers")) == "0":
        return
    worker = next((each.pool for each in types if not each.is_head), None)
    fix = f"pools.{worker}.count=2" if worker else f"pools.{types[0].pool}.count=3"
    root.warn("max_workers", f"the cluster has no workers, since min_workers is 0 and {NO_SCALING} Pass --set {fix}")


def _read_auth(auth: Section) -> None:
    auth.copy("ssh_user", ("ssh", "user"))
    auth.copy("ssh_public_key", ("ssh", "public_key"))
    auth.copy("ssh_private_key", ("ssh", "private_key"))
    auth.copy("ssh_proxy_command", ("ssh", "proxy_command"))
    auth.skip("ssh_proxy_use_node_id", "the proxy command is always given the node's address.")
