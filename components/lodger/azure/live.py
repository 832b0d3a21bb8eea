"""Stops, starts and looks at VMs with `az`. Each id names its subscription, so az's default one does not matter.

Given several ids, az exits with 0 as long as one succeeds. Only a call with a single id tells that it failed.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from lodger.azure.boot import SETTINGS_SOURCE as SETTINGS_SOURCE
from lodger.azure.disks import LOCAL_DEVICES
from lodger.azure.leftovers import CALLS_AT_ONCE, IS_GONE
from lodger.azure.leftovers import kept_disk as kept_disk
from lodger.azure.leftovers import leftovers as leftovers
from lodger.azure.leftovers import remove_empty_groups as remove_empty_groups
from lodger.azure.leftovers import search as search
from lodger.errors import LodgerError
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.plan.survey import FAILED, RUNNING, STOPPED, Survey, Vm
from lodger.system.programs import call, call_for_json, require

PROGRAM = "az"
SIGN_IN = "az login"
KEEPS_ADDRESSES = True
ERASED_DEVICES: Sequence[str] = (*LOCAL_DEVICES, "/dev/disk/azure/resource", "/dev/disk/cloud/azure_resource")

#: What Azure calls stopped is only powered off.
_POWER = {"running": RUNNING, "deallocated": STOPPED, "stopped": "off, still billing"}


def list_vms(record: ClusterRecord) -> dict[str, Vm]:
    vms: dict[str, Vm] = {}
    if len(record.nodes) > 1:
        with suppress(LodgerError):
            vms = _views(record.nodes)
    # One that the answer lacks is gone only if Azure says so.
    for node in [node for node in record.nodes if node.name not in vms]:
        try:
            vms |= _views([node])
        except LodgerError as error:
            if not IS_GONE.search(str(error)):
                raise
    return vms


def survey(record: ClusterRecord) -> Survey:
    return Survey.of(record, list_vms(record), granted=(), requests={})


def _views(nodes: Sequence[NodeRecord]) -> dict[str, Vm]:
    ids = [node.id for node in nodes]
    answer = call_for_json([PROGRAM, "vm", "get-instance-view", "--ids", *ids, "--output", "json"])
    # Azure does not keep the letter case of ids.
    names = {node.id.lower(): node.name for node in nodes}
    vms = {}
    for view in answer if isinstance(answer, list) else [answer]:
        codes = [status["code"] for status in view["instanceView"].get("statuses") or ()]
        power = next((code.removeprefix("PowerState/") for code in codes if code.startswith("PowerState/")), "unknown")
        has_failed = any(code.lower().startswith("provisioningstate/failed") for code in codes)
        vms[names[view["id"].lower()]] = Vm(FAILED if has_failed else _POWER.get(power, power))
    return vms


def stop(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    _on_each("deallocate", nodes)


def start(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    _on_each("start", nodes)


def _on_each(action: str, nodes: Sequence[NodeRecord]) -> None:
    def failure_of(node: NodeRecord) -> str | None:
        try:
            call([PROGRAM, "vm", action, "--ids", node.id])
        except LodgerError as error:
            return f"{node.key}: {error}"
        return None

    require(PROGRAM)
    with ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
        failures = list(filter(None, threads.map(failure_of, nodes)))
    if failures:
        raise LodgerError("\n".join([f"{len(failures)} of {len(nodes)} did not {action}:", *failures]))


def tunnel(record: ClusterRecord, node: NodeRecord) -> None:
    return None
