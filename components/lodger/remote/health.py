"""Asks a node whether it has finished booting, how many GPUs or TPU chips it sees, and which jobs it runs."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lodger.node.loader import LOADER
from lodger.plan.record import NodeRecord
from lodger.remote.connection import NodeError, UnreachableError
from lodger.remote.fleet import Fleet


@dataclass(frozen=True)
class Health:
    node: NodeRecord
    #: Why the node did not answer.
    error: str | None = None
    #: Whether waiting cannot make it answer.
    is_permanent: bool = False
    #: cloud-init's word, like running, done or error. Empty where there is no cloud-init.
    boot: str = ""
    gpus: int = 0
    tpu_chips: int = 0
    #: Google's number for a host of a slice, if it told one.
    tpu_worker: int | None = None
    #: The network card that has its private address.
    card: str = ""
    #: Its records of the jobs that are running.
    jobs: Sequence[Mapping[str, Any]] = ()
    #: The node script's report. None where it is not installed. On a node without settings, the loader's counts.
    script: Mapping[str, Any] | None = None
    #: Of the disk that holds the home folder. It keeps no job from starting, since a job may free it.
    is_disk_full: bool = False

    @property
    def answers(self) -> bool:
        return self.error is None

    @property
    def lacks_gpus(self) -> bool:
        expected = expected_gpus(self.node)
        return self.gpus < (1 if expected is None else expected)

    def problem(self, *, needs_gpus: bool = True) -> str | None:
        """What keeps the node from being ready."""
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
    except UnreachableError as error:
        return Health(node, str(error), error.is_permanent)
    except NodeError as error:
        return Health(node, str(error))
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
