"""The OpenSSH client config of a cluster: one `Host` block for each node."""

import re
import shlex

from lodger.model import clouds
from lodger.model.names import slug
from lodger.model.record import ClusterRecord, NodeRecord


def render(record: ClusterRecord) -> str:
    blocks = [f"# The nodes of the cluster {slug(record.name)}. Use it with: ssh -F FILE NAME"]
    blocks += [_block(record, node) for node in record.nodes]
    blocks += [
        f"# The {_one_line(pool.title)} is queued. Once it is granted, `lodger ssh` finds its nodes."
        for pool in record.queued_pools
    ]
    return "\n\n".join(blocks) + "\n"


def host_names(record: ClusterRecord, node: NodeRecord) -> list[str]:
    cluster = slug(record.name)
    names = [node.name, f"{cluster}-{node.key}"]
    # A cluster named after its jump host would otherwise be its own way in.
    if node == record.head_node and cluster not in re.split(r"[,@:]", record.jump_host or ""):
        names.append(cluster)
    return list(dict.fromkeys(names))


def route(record: ClusterRecord, node: NodeRecord) -> dict[str, str] | None:
    """Returns the options that lead to the node, or None when it has no address."""
    if tunnel := clouds.deployed(record.cloud).tunnel(record, node):
        return {"HostName": quoted(node.name), "ProxyCommand": without_tokens(shlex.join(tunnel))}
    way_in = {"ProxyJump": record.jump_host} if record.jump_host else {}
    if record.proxy_command:
        # Its tokens, like %h, are the user's own.
        way_in = {"ProxyCommand": record.proxy_command}
    from_inside = record.existing_subnet and bool(way_in)
    if node.public_ip and not from_inside:
        return {"HostName": quoted(node.public_ip), **way_in}
    if not node.private_ip:
        return None
    head = record.head_node
    if head and head.public_ip and not from_inside:
        way_in = {"ProxyJump": head.name}
    return {"HostName": quoted(node.private_ip), **way_in}


def quoted(text: str) -> str:
    """Returns `text` as one argument of an option."""
    if re.fullmatch(r"[\w@%+:,./~-]+", text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def without_tokens(text: str) -> str:
    return text.replace("%", "%%")


def _block(record: ClusterRecord, node: NodeRecord) -> str:
    options = route(record, node)
    if options is None:
        return f"# {_one_line(node.name)} has no address yet."
    options["User"] = quoted(record.user)
    if record.private_key:
        options |= {"IdentityFile": quoted(without_tokens(record.private_key)), "IdentitiesOnly": "yes"}
    options |= {
        # Keys are remembered by VM, since clouds reuse addresses and a replaced VM keeps its name.
        "HostKeyAlias": slug(f"lodger-{node.name}-{node.uid}"),
        "StrictHostKeyChecking": "accept-new",
        "CheckHostIP": "no",
        # It rewrites known_hosts, which loses entries when many nodes are reached at once.
        "UpdateHostKeys": "no",
        # Azure drops a connection that is idle for four minutes.
        "ServerAliveInterval": "30",
    }
    lines = [f"Host {' '.join(map(quoted, host_names(record, node)))}"]
    lines += [f"  {option} {value}" for option, value in options.items()]
    return "\n".join(map(_one_line, lines))


def _one_line(text: str) -> str:
    """The format has no escape for a line break, and what followed one would be read as an option."""
    return "".join(character if character.isprintable() else " " for character in text)
