"""The node types of a Ray cluster file, and how many nodes each one gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from lodger.config.draft import Section, is_empty, plain_name
from lodger.config.location import Context
from lodger.errors import near_miss
from lodger.settings.layers import value_at

NO_SCALING = "nothing autoscales."


@dataclass(frozen=True)
class NodeType:
    pool: str
    is_head: bool
    #: These hold the cloud's settings for its nodes. A later one wins.
    configs: Sequence[Section]
    #: A legacy file has no entry in available_node_types.
    entry: Section | None = None

    def path(self, *keys: str) -> tuple[str, ...]:
        return ("pools", self.pool, *keys)


def read_types(root: Section, context: Context) -> list[NodeType]:
    is_legacy = is_empty(context.last_value("available_node_types"))
    types = _legacy_types(root) if is_legacy else _named_types(root, context)
    for each in types:
        counted_in = each.entry or root
        workers = None if is_legacy and each.is_head else counted_in.count("min_workers")
        if workers is not None or value_at(context.earlier, each.path("count")) is None:
            counted_in.put("min_workers", each.path("count"), (workers or 0) + each.is_head)
        if each.is_head:
            root.put("head_node_type", ("head",), each.pool)
    return types


def _legacy_types(root: Section) -> list[NodeType]:
    root.skip("head_node_type", "the file has no available_node_types.")
    head, worker = root.section("head_node"), root.section("worker_nodes")
    return [NodeType("head", True, [head]), NodeType("worker", False, [worker])]


def _named_types(root: Section, context: Context) -> list[NodeType]:
    entries = root.section("available_node_types")
    head = _head_pool(root, list(entries.data), context)
    root.skip("min_workers", "each node type has its own.")
    types: dict[str, NodeType] = {}
    for name in entries.data:
        entry, pool = entries.section(name), plain_name(name)
        if not pool or pool in types:
            entries.error(name, "gives no pool name of its own once dots become hyphens. Rename it.")
            continue
        # Ray long kept the legacy keys as the base that a type's node_config is laid over.
        configs = [root.section("head_node" if pool == head else "worker_nodes"), entry.section("node_config")]
        types[pool] = NodeType(pool, pool == head, configs, entry)
        entry.skip(("max_workers", "idle_timeout_s", "priority"), NO_SCALING)
        entry.skip("labels", "Ray's node labels are not passed on. Add --labels to the ray start command.")
    return list(types.values())


def _head_pool(root: Section, names: Sequence[str], context: Context) -> str | None:
    own = root.text("head_node_type")
    last = context.last_value("head_node_type")
    if is_empty(last):
        # Ray's default head types have this word in their names.
        likely = [name for name in names if "head" in name.lower() or len(names) == 1]
        chosen = context.merged.get("head") or (plain_name(likely[0]) if len(likely) == 1 else None)
        if chosen is None and names:
            root.error("head_node_type", f"is required. Set it to one of {', '.join(names)}.")
        return None if chosen is None else str(chosen)
    if own and own not in names and value_at(context.earlier, ("pools", plain_name(own))) is None:
        root.error("head_node_type", f"'{own}' is not among available_node_types.{near_miss(own, names)}")
    elif own:
        root.put("head_node_type", ("head",), plain_name(own))
    return plain_name(str(last))
