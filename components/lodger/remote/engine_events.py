"""Turns the events of one Pulumi operation into steps and errors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pulumi.automation import EngineEvent, OpType, StepEventMetadata

from lodger.errors import LodgerError
from lodger.plan.stored import logical_name, type_in

_CHANGES_NOTHING = (OpType.SAME, OpType.READ, OpType.READ_REPLACEMENT, OpType.REFRESH)
_SAYS_NOTHING = re.compile(r"(update|preview) failed|an unhandled error occurred: .* non-zero exit code: \d+")


@dataclass(frozen=True)
class Step:
    """What Pulumi does to one cloud resource."""

    op: OpType
    urn: str
    type: str
    #: Whether a delete only takes it out of the state.
    is_kept: bool = field(default=False, compare=False)
    #: The top-level inputs that an update changes.
    changed: Sequence[str] = field(default=(), compare=False)


def label(urn: str) -> str:
    """The resource's kind and logical name."""
    return f"{type_in(urn).rpartition(':')[2]} {logical_name(urn)}"


@dataclass(frozen=True)
class RunError:
    #: None for an error of the program or of the engine.
    urn: str | None
    message: str

    def __str__(self) -> str:
        return f"{label(self.urn)}: {self.message}" if self.urn else self.message


class RunFailedError(LodgerError):
    def __init__(self, errors: Sequence[RunError], steps: Sequence[Step], warnings: Sequence[str] = ()) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors = errors
        #: Those that were begun.
        self.steps = steps
        self.warnings = warnings


class StepListener(Protocol):
    def began(self, step: Step) -> None: ...
    def ended(self, step: Step, *, has_failed: bool) -> None: ...
    def note(self, text: str) -> None: ...
    def warning(self, text: str) -> None: ...


@dataclass
class Run:
    listener: StepListener
    is_preview: bool = False
    steps: list[Step] = field(default_factory=list)
    _errors: list[RunError] = field(default_factory=list)
    _warnings: list[str] = field(default_factory=list)
    #: What the program wrote to stderr, which is where a crash shows.
    _printed: list[str] = field(default_factory=list)

    def take(self, event: EngineEvent) -> None:
        if diagnostic := event.diagnostic_event:
            self._diagnose(diagnostic.severity, diagnostic.urn or "", diagnostic.message.strip())
        elif event.resource_pre_event and (step := _step(event.resource_pre_event.metadata)):
            self.steps.append(step)
            if not self.is_preview:
                self.listener.began(step)
        elif (end := event.res_outputs_event or event.res_op_failed_event) and (step := _step(end.metadata)):
            self.listener.ended(step, has_failed=end is event.res_op_failed_event)

    def _diagnose(self, severity: str, urn: str, message: str) -> None:
        if severity == "error":
            self._errors.append(RunError(urn if _is_cloud_resource(urn) else None, message))
        elif severity == "warning":
            self._warnings.append(message)
            self.listener.warning(message)
        elif severity == "info#err":
            self._printed.append(message)
        # What the component says is the summary, which the commands print themselves.
        elif severity == "info" and message and "::lodger:" not in urn:
            self.listener.note(message)

    def failure(self, stderr: str) -> RunFailedError:
        """Once a resource has failed, the program's and the engine's errors only follow from that."""
        errors = [each for each in self._errors if not _SAYS_NOTHING.fullmatch(each.message)]
        of_resources = [each for each in errors if each.urn]
        of_program = "\n".join([*(each.message for each in errors), *self._printed])
        return RunFailedError(of_resources or [RunError(None, of_program or stderr)], self.steps, self._warnings)


def _is_cloud_resource(urn: str) -> bool:
    own_type = type_in(urn)
    return bool(urn) and not own_type.startswith(("pulumi:", "lodger:"))


def _step(metadata: StepEventMetadata) -> Step | None:
    if metadata.op in _CHANGES_NOTHING or not _is_cloud_resource(metadata.urn):
        return None
    is_kept = bool(metadata.old and metadata.old.retain_on_delete)
    return Step(metadata.op, metadata.urn, metadata.type, is_kept, metadata.diffs or ())
