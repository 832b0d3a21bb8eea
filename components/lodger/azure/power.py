"""Stops, starts and looks at VMs with `az`. Each id names its subscription, so az's default one does not matter."""

from collections.abc import Sequence

from lodger.remote.programs import call, call_for_json
from lodger.remote.record import ClusterRecord, NodeRecord
from lodger.remote.vm import RUNNING, STOPPED, Vm

PROGRAM = "az"

#: What Azure calls stopped is only powered off.
_POWER = {"running": RUNNING, "deallocated": STOPPED, "stopped": "off, still billing"}


def look(record: ClusterRecord) -> dict[str, Vm]:
    if not record.nodes:
        return {}
    answer = call_for_json([PROGRAM, "vm", "get-instance-view", *_ids(record.nodes), "--output", "json"])
    # Azure does not keep the letter case of ids.
    names = {node.id.lower(): node.name for node in record.nodes}
    vms = {}
    for view in answer if isinstance(answer, list) else [answer]:
        codes = [status["code"] for status in view["instanceView"].get("statuses") or ()]
        power = next((code.removeprefix("PowerState/") for code in codes if code.startswith("PowerState/")), "unknown")
        vms[names[view["id"].lower()]] = Vm(_POWER.get(power, power))
    return vms


def stop(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    call([PROGRAM, "vm", "deallocate", *_ids(nodes)])


def start(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    call([PROGRAM, "vm", "start", *_ids(nodes)])


def _ids(nodes: Sequence[NodeRecord]) -> list[str]:
    return ["--ids", *(node.id for node in nodes)]
