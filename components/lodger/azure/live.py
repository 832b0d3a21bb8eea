"""Stops, starts and looks at VMs with `az`. Each id names its subscription, so az's default one does not matter.

Given several ids, az exits with 0 as long as one succeeds. Only a call with a single id tells that it failed.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from lodger.azure.boot import SETTINGS_SOURCE as SETTINGS_SOURCE
from lodger.azure.leftovers import CALLS_AT_ONCE, IS_GONE
from lodger.azure.leftovers import kept_disk as kept_disk
from lodger.azure.leftovers import leftovers as leftovers
from lodger.azure.leftovers import remove_empty_groups as remove_empty_groups
from lodger.azure.state import beside
from lodger.errors import LodgerError
from lodger.plan.model import Plan
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.plan.stored import StoredResource
from lodger.plan.survey import FAILED, RUNNING, STOPPED, Located, Survey, Vm
from lodger.system.programs import call, call_for_json, require

PROGRAM = "az"
SIGN_IN = "az login"
KEEPS_ADDRESSES = True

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


def search(plan: Plan, entries: Sequence[StoredResource]) -> Iterator[Located]:
    """A VM's NIC is in the state before the VM is created, and cannot be deleted while the VM exists."""
    nic = re.compile(rf":NetworkInterface::{re.escape(plan.stack.component)}-(.+)-(\d+)-nic-\w+$")
    machines = {pool.name: pool.machine.name for pool in plan.pools}
    for entry in entries:
        if found := nic.search(entry.urn):
            pool, index = found[1], int(found[2])
            name = plan.names.make(pool, index)
            yield beside(entry.id, NodeRecord(name=name, pool=pool, index=index, machine=machines.get(pool, "")))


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
