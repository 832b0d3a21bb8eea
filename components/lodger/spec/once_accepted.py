"""Mistakes that an earlier release let through, so that a running stack may hold one.

An upgrade must neither fail that stack's `up` nor replace its nodes. So the plan keeps the released reading, and
carries the mistake with it. A stack that has resources gets a warning, and any other is refused.
"""

from lodger.errors import Problem
from lodger.spec.findings import Findings
from lodger.spec.layers import KeyPath, layer_of


class OnceAccepted(Problem):
    """Alone, it does not keep a plan from being made."""


def refuse_unless_running(findings: Findings, path: KeyPath, message: str) -> None:
    kind = Problem if is_typed(findings, path) else OnceAccepted
    findings.problems.append(kind(findings.where(path), message))


def is_typed(findings: Findings, path: KeyPath) -> bool:
    """Whether the value comes from the command line, and so is in no stack's config."""
    layer = layer_of(findings.layers, path)
    return bool(layer and layer.from_command_line)
