"""Asks a node whether it has finished booting, and how many GPUs it sees."""

import math
from dataclasses import dataclass

from lodger.remote.fleet import Fleet
from lodger.remote.record import NodeRecord

#: The kernel lists AMD's GPUs beside the CPUs, whose id is 0.
_PROBE = """\
echo "boot=$(cloud-init status 2>/dev/null | sed -n 's/^status: //p')"
nvidia=$(timeout 30 nvidia-smi -L 2>/dev/null | grep -c '^GPU ')
amd=$(cat /sys/class/kfd/kfd/topology/nodes/*/gpu_id 2>/dev/null | grep -cv '^0$')
echo "gpus=$((nvidia + amd))"
"""
_SECONDS_TO_ANSWER = 90


@dataclass(frozen=True)
class Health:
    node: NodeRecord
    #: Why the node did not answer.
    silence: str | None = None
    #: cloud-init's word, like running, done or error. Empty where there is no cloud-init.
    boot: str = ""
    gpus: int = 0

    @property
    def answers(self) -> bool:
        return self.silence is None

    @property
    def lacks_gpus(self) -> bool:
        expected = expected_gpus(self.node)
        return self.gpus < (1 if expected is None else expected)

    def problem(self, *, needs_gpus: bool = True) -> str | None:
        """What keeps the node from being ready."""
        if not self.answers:
            return f"does not answer: {self.silence}"
        if self.boot == "running":
            return "is still booting (cloud-init)"
        if needs_gpus and self.lacks_gpus:
            return f"sees {self.gpus} of {expected_gpus(self.node) or 'its'} GPUs"
        return None


def expected_gpus(node: NodeRecord) -> int | None:
    """A share of a GPU shows as one."""
    return None if node.gpus is None else math.ceil(node.gpus)


def probe(fleet: Fleet, node: NodeRecord) -> Health:
    lines: list[str] = []
    outcome = fleet.run_script(node, _PROBE, lines.append, seconds=_SECONDS_TO_ANSWER)
    facts = {key: value for key, _, value in (line.partition("=") for line in lines)}
    if outcome.status != 0 or not facts.get("gpus", "").isdigit():
        return Health(node, "it took too long" if outcome.stopped else outcome.complaint or str(outcome))
    return Health(node, boot=facts.get("boot", ""), gpus=int(facts["gpus"]))
