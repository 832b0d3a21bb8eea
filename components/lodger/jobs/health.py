"""Asks nodes about themselves: whether they have booted, their GPUs or TPU chips, node script and local disks."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from lodger.errors import LodgerError
from lodger.jobs import NodeError
from lodger.jobs.ssh import Fleet, open_fleet, try_each
from lodger.model import clouds
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.loader import LOADER
from lodger.node.upkeep.service import AUTO_STOP, KEYS, METADATA, fingerprint

CANNOT_TELL = "this cannot be told until the node runs and answers."
#: This is JAX's own default.
_COORDINATOR_PORT = 8482
#: This prints a word for each local disk. lsblk also lists the partitions and arrays on it. A filesystem that is not
#: mounted, or cannot be read, may hold anything. Azure puts a text file on its temporary disk.
_LOOK = r"""
for disk in "${disks[@]}"; do
  [[ -e $disk && $disk != *-part[0-9]* ]] || continue
  folders=$(lsblk -nro MOUNTPOINT "$disk") && kinds=$(lsblk -nro FSTYPE "$disk") || exit 1
  found=${kinds//$'\n'}
  [[ $folders != */* ]] || found=$(grep ^/ <<<"$folders" | while read -r folder; do
    find "$(printf %b "$folder")" -mindepth 1 -maxdepth 1 ! -name lost+found ! -name DATALOSS_WARNING_README.txt 2>&1
  done)
  [[ $found ]] && echo used || echo empty
done
"""


@dataclass(frozen=True)
class Health:
    node: NodeRecord
    #: This says why the node did not answer.
    error: str | None = None
    #: Waiting cannot cure a permanent error.
    is_permanent: bool = False
    #: This is cloud-init's status, like running, done or error. It is empty where there is no cloud-init.
    boot: str = ""
    gpus: int = 0
    tpu_chips: int = 0
    #: Google gives each host of a slice a number.
    tpu_worker: int | None = None
    #: This network card has the node's private address.
    card: str = ""
    #: Only the records of running jobs are here.
    jobs: Sequence[Mapping[str, Any]] = ()
    #: This is the node script's report, if it is installed. On a node without settings, the loader's will do.
    script: Mapping[str, Any] | None = None
    #: A full home folder keeps no job from starting, since a job may free it.
    is_disk_full: bool = False

    @property
    def answers(self) -> bool:
        return self.error is None

    @property
    def lacks_gpus(self) -> bool:
        expected = expected_gpus(self.node)
        return self.gpus < (1 if expected is None else expected)

    def problem(self, *, needs_gpus: bool = True) -> str | None:
        """Says what keeps the node from being ready."""
        if not self.answers:
            return f"does not answer: {self.error}"
        if self.boot == "running":
            return "is still booting (cloud-init)"
        if needs_gpus and self.lacks_gpus:
            return f"sees {self.gpus} of {expected_gpus(self.node) or 'its'} GPUs"
        if needs_gpus and self.node.tpu and self.tpu_chips < self.node.tpu.chips:
            return f"sees {self.tpu_chips} of {self.node.tpu.chips} TPU chips"
        return None


def expected_gpus(node: NodeRecord) -> int | None:
    """A share of a GPU shows as one."""
    return None if node.gpus is None else math.ceil(node.gpus)


def probe(fleet: Fleet, node: NodeRecord) -> Health:
    try:
        facts = fleet.ask(node, "probe", address=node.private_ip or "", tpu_hosts=node.tpu.hosts if node.tpu else 0)
    except NodeError as error:
        return Health(node, str(error), error.is_permanent)
    worker, script = facts.get("tpu_worker", ""), json.loads(facts.get("script") or "null")
    is_overdue = script and script["version"] == LOADER and node.settings
    return Health(
        node,
        boot=facts.get("boot", ""),
        gpus=int(facts.get("gpus") or 0),
        tpu_chips=int(facts.get("tpu_chips") or 0),
        tpu_worker=int(worker) if worker.isdecimal() else None,
        card=facts.get("card", ""),
        jobs=facts["jobs"],
        script=None if is_overdue else script,
        is_disk_full=facts["is_disk_full"],
    )


def in_order_of_rank(healths: Sequence[Health]) -> list[Health]:
    """Google numbers a slice's hosts by their place in its topology, which their names do not tell."""
    ordered = []
    for _, group in groupby(healths, lambda health: health.node.pool):
        pool = list(group)
        is_numbered = all(health.tpu_worker is not None for health in pool)
        ordered += sorted(pool, key=lambda health: health.tpu_worker or 0) if is_numbered else pool
    return ordered


def slice_variables(own: Health, healths: Sequence[Health]) -> dict[str, str]:
    """A node gets these only if all hosts of its slice take part. `healths` is in the order of rank."""
    tpu = own.node.tpu
    hosts = [health.node for health in healths if health.node.pool == own.node.pool]
    if tpu is None or tpu.hosts == 1 or len(hosts) != tpu.hosts:
        return {}
    return {
        "TPU_WORKER_ID": str(hosts.index(own.node)),
        "TPU_WORKER_HOSTNAMES": ",".join(str(host.private_ip) for host in hosts),
        "JAX_COORDINATOR_ADDRESS": f"{hosts[0].private_ip}:{_COORDINATOR_PORT}",
    }


def in_use(record: ClusterRecord, answering: Sequence[NodeRecord], silent: Sequence[NodeRecord]) -> list[NodeRecord]:
    """A node that does not tell counts if it is known to have such disks."""
    script = f"disks=({' '.join(clouds.deployed(record.cloud).ERASED_DEVICES)})\n{_LOOK}"
    answers: dict[NodeRecord, Any] = {}
    if answering:
        with suppress(LodgerError), open_fleet(record) as fleet:
            answers = try_each(fleet, answering, lambda node: fleet.ask(node, "prepare", script=script))[0]
    words = {node: done["output"].split() for node, done in answers.items() if done["output"] and not done["status"]}
    return [node for node in (*answering, *silent) if ("used" in words[node] if node in words else node.local_ssd)]


def unmet_settings(health: Health) -> dict[str, str]:
    """Returns each of the node's settings that is not in effect, with the reason."""
    settings, report = script_settings(health.node), health.script
    duties = [*_mounts(health.node), *(duty for duty, key in ((KEYS, "keys"), (AUTO_STOP, "stop")) if key in settings)]
    if report is None:
        return dict.fromkeys(duties, "the node lacks the node script.")
    if report["problems"] is None:
        return dict.fromkeys(duties, "the node script is not running.")
    problems = dict(report["problems"])
    cause = problems.pop(METADATA, None)
    if report["fingerprint"] == fingerprint(health.node.settings):
        return problems
    delay = f"the node cannot read its metadata: {cause}" if cause else "the node has not read its new settings yet."
    # A key that was revoked may still be there.
    return dict.fromkeys(duties or ([KEYS] if health.node.settings or report["fingerprint"] else []), delay)


def mount_problem(health: Health) -> str | None:
    found = unmet_settings(health)
    return "; ".join(f"{name}: {found[name]}" for name in _mounts(health.node) if name in found) or None


def auto_stop_problem(rule: str, node: NodeRecord, health: Health | None) -> str | None:
    """Says why a rule of `auto_stop` would not stop this node. A stopped node has no `health`."""
    if rule == "at" and node.is_scheduled:
        return None
    if rule not in script_settings(node).get("stop", ()):
        return "pulumi up could not set it up. See lodger show, and the last pulumi up."
    if health is None or not health.answers:
        return CANNOT_TELL
    return unmet_settings(health).get(AUTO_STOP)


def script_settings(node: NodeRecord) -> dict[str, Any]:
    return dict(json.loads(node.settings or "{}"))


def _mounts(node: NodeRecord) -> list[str]:
    return [each["name"] for each in node.mounts]
