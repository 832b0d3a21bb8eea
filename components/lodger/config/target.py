"""A TARGET of the command line: a stack, input files and single settings, in any mix."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lodger.cluster.resolve import FOR_UP, Open, resolve
from lodger.config.assignments import set_layer
from lodger.config.formats.read import InputFile
from lodger.config.project import Project, check_stack_name
from lodger.config.stack_config import StackConfig
from lodger.errors import InputError, Problem
from lodger.plan.model import Plan
from lodger.plan.names import StackId
from lodger.plan.stored import NO_STATE, StoredState
from lodger.spec.layers import Layer, overlay

DEFAULT_STACK = StackId("lodger", "dev")


@dataclass(frozen=True)
class Loaded:
    plan: Plan
    layers: Sequence[Layer]
    config: StackConfig
    #: None when the target names no stack.
    project: Project | None
    state: StoredState = NO_STATE

    def with_layers(self, layers: Sequence[Layer], root: Path) -> "Loaded":
        plan = resolve(layers, self.plan.stack, root, leave_open=FOR_UP, state=self.state)
        return replace(self, plan=plan, layers=layers)


@dataclass(frozen=True)
class Arguments:
    """What a program of the user's own gives a component."""

    component: str
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Target:
    stack: str | None = None
    files: Sequence[str] = ()
    sets: Sequence[str] = ()
    #: They lie under the stack's `lodger:cluster`, which may add a task.
    arguments: Arguments | None = None

    def input_files(self) -> list[InputFile]:
        return [InputFile.given(file) for file in self.files]

    def set_layers(self) -> list[Layer]:
        layers: list[Layer] = []
        problems: list[Problem] = []
        for assignment in self.sets:
            try:
                layers.append(set_layer(assignment))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(problems)
        return layers

    def load(self, folder: Path, leave_open: Collection[Open] = FOR_UP, state: StoredState = NO_STATE) -> Loaded:
        """Without the stack's `state`, the plan is that of a new cluster."""
        if self.stack is None and not self.files and not self.sets:
            raise InputError.at("TARGET", "is missing. Name a stack, or pass --from FILE or --set KEY=VALUE.")
        project, config, stack, root = None, StackConfig(), DEFAULT_STACK, folder
        if self.stack is not None:
            project = Project.require(folder)
            config = project.config_if_any(self.stack) if self.arguments else project.config(self.stack)
            root, stack = project.root, StackId(project.name, check_stack_name(self.stack))
        if self.arguments:
            config = config.with_cluster(overlay(self.arguments.settings, config.cluster))
            stack = replace(stack, component=self.arguments.component)
        layers, problems = config.layers(root, self.input_files(), self.set_layers())
        try:
            plan = resolve(layers, stack, root, leave_open=leave_open, earlier=problems, state=state)
        except InputError as error:
            # A setting in the wrong place may be why another is missing.
            named = {problem.where for problem in error.problems}
            more_problems = (each for layer in layers for each in layer.warnings if each.where not in named)
            raise InputError([*error.problems, *more_problems]) from None
        return Loaded(plan, layers, config, project, state)
