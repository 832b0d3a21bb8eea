"""What `status` says of the node script, the automatic stop and kept disks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lodger.node.loader import LOADER
from lodger.node.upkeep.service import AUTO_STOP
from lodger.plan import node_script
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.remote.health import Health
from lodger.remote.upkeep import CANNOT_TELL, not_armed, unmet
from lodger.spec.models import ClusterSpec


def stop_facts(
    record: ClusterRecord, configured: Mapping[str, str], existing: Sequence[NodeRecord], healths: Mapping[str, Health]
) -> list[dict[str, Any]]:
    """An item for each rule. `configured` has those of today's config. `armed` is None when it cannot be told."""
    facts = []
    for rule, words in record.auto_stop.items():
        reasons = {node.key: why for node in existing if (why := not_armed(rule, node, healths.get(node.name)))}
        is_open = not existing or set(reasons.values()) == {CANNOT_TELL}
        facts.append({"rule": rule, "stops": words, "armed": None if is_open else not reasons, "why_not": reasons})
    for rule, words in configured.items() - record.auto_stop.items():
        reasons = {node.key: "it is in the config alone. Run pulumi up." for node in record.nodes}
        facts.append({"rule": rule, "stops": words, "armed": False, "why_not": reasons})
    return sorted(facts, key=lambda each: each["rule"])


def stop_line(facts: Mapping[str, Any]) -> str:
    state = {
        True: "armed.",
        False: "NOT armed.",
        None: "whether it is armed shows only while the nodes run and answer.",
    }
    return f"Stops {facts['stops']}: {state[facts['armed']]}"


def keep_warnings(record: ClusterRecord, spec: ClusterSpec) -> Iterator[str]:
    for node in (node for node in record.nodes if node.pool in spec.pools):
        for disk in node.disks:
            if not disk.keep and (wanted := spec.pools[node.pool].disks.get(disk.name)) and wanted.keep:
                where = f"pools.{node.pool}.disks.{disk.name}.keep"
                yield f"{where} is in the config alone, so destroy would still delete the disk. Run pulumi up."


def stop_warnings(facts: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for each in facts:
        for why in dict.fromkeys(why for why in each["why_not"].values() if why != CANNOT_TELL):
            nodes = ", ".join(node for node, own in each["why_not"].items() if own == why)
            yield f"auto_stop.{each['rule']} ({each['stops']}) is not armed on {nodes}: {why}"


def unmet_warnings(healths: Sequence[Health]) -> Iterator[str]:
    for health in healths:
        for setting, problem in unmet(health).items():
            if setting != AUTO_STOP:
                yield f"{health.node.key}: {setting}: {problem}"


def script_notes(record: ClusterRecord, healths: Sequence[Health], stack: str) -> Iterator[str]:
    lacking = [health.node for health in healths if _needs_script(health)]
    if lacking and record.node_script:
        pools = "".join(f" --pool {pool}" for pool in dict.fromkeys(node.pool for node in lacking))
        yield (
            f"The node script is missing, stopped or out of date on {', '.join(node.key for node in lacking)}. "
            f"Any lodger run installs it, such as: lodger run {stack}{pools} --skip-setup --set task.run=true"
        )


def _needs_script(health: Health) -> bool:
    report = health.script
    if report is None or report["problems"] is None:
        return True
    # The loader is enough until there is a job to wind up.
    return bool(health.jobs) if report["version"] == LOADER else report["version"] != node_script.version()
