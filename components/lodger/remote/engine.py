"""Runs Pulumi's operations on a stack through the Automation API."""

import os
import re
import signal
import socket
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

from pulumi import automation as auto

from lodger import clouds
from lodger.config.project import Project
from lodger.errors import LodgerError
from lodger.remote import passphrase
from lodger.remote.engine_events import Run, RunFailedError, Step, StepListener
from lodger.remote.waiting import Timeout
from lodger.scaffold.project_files import require_state
from lodger.scaffold.toolchain import pin_toolchain
from lodger.spec.models import CLOUD_NAMES
from lodger.system.programs import on_signal, require

T = TypeVar("T")

_LOCK_HOLDER = re.compile(r"created by \S*@(\S+) \(pid (\d+)\)")
#: Beyond the time for which a cloud says that it holds a resource.
_SPARE_SECONDS = 60


class Listener(StepListener, Protocol):
    def during(self, operation: str) -> AbstractContextManager[object]: ...
    def ask_passphrase(self, stack: str) -> str | None:
        """None when nobody can be asked."""


@dataclass
class Engine:
    """Ctrl-C lets Pulumi wind down and save its state, and only then raises `KeyboardInterrupt`."""

    project: Project
    stack: str
    listener: Listener
    #: Entered around each attempt at an `up` or a destroy.
    guard: Callable[[], AbstractContextManager[object]] = nullcontext
    _stack: auto.Stack = field(init=False)

    @classmethod
    def select(cls, project: Project, stack: str, listener: Listener, *, create: bool = False) -> "Engine":
        require("pulumi")
        require_state(project)
        for note in pin_toolchain(project):
            listener.note(note)
        engine = cls(project, stack, listener)
        engine._unlock()
        open_stack = auto.create_or_select_stack if create else auto.select_stack
        options = auto.LocalWorkspaceOptions(env_vars={"PULUMI_SKIP_UPDATE_CHECK": "true"})
        engine._stack = engine._call(partial(open_stack, stack, work_dir=str(project.root), opts=options))
        return engine

    def preview(self) -> list[Step]:
        run = Run(self.listener, is_preview=True)
        self._operate("Previewing", run, partial(self._stack.preview, refresh=True))
        return run.steps

    def up(self, replace: Sequence[str] = ()) -> dict[str, Any]:
        """Also makes the resources with the URNs in `replace` anew. Returns the stack's outputs."""
        up = partial(self._stack.up, refresh=True, show_secrets=False, replace=list(replace) or None)
        result = self._patiently("Updating", up)
        return {key: output.value for key, output in result.outputs.items() if not output.secret}

    def destroy(self, targets: Sequence[str] | None = None) -> None:
        """With `targets`, only the resources of those URNs and what depends on them."""
        only: dict[str, Any] = {"target": list(targets), "target_dependents": True} if targets else {}
        self._patiently("Destroying", partial(self._stack.destroy, refresh=True, show_secrets=False, **only))

    def refresh(self) -> None:
        self._operate("Refreshing", Run(self.listener), partial(self._stack.refresh, show_secrets=False))

    @contextmanager
    def editing_state(self) -> Iterator[dict[str, Any]]:
        """Yields the exported deployment, and imports it again if it has changed."""
        exported = self._call(self._stack.export_stack)
        edited = deepcopy(dict(exported.deployment or {}))
        yield edited
        if edited != exported.deployment:
            self._call(partial(self._stack.import_stack, auto.Deployment(exported.version, edited)))

    def retain(self, urns: Collection[str]) -> None:
        """Has Pulumi leave these in the cloud when it deletes them. The next `up` sets the option anew."""
        if urns:
            with self.editing_state() as state:
                for entry in (each for each in state["resources"] if each["urn"] in urns):
                    entry["retainOnDelete"] = True

    def _unlock(self) -> None:
        salt = passphrase.salt_of(self.project, self.stack)
        passphrase.supply_if_empty(self.project, self.stack)
        if passphrase.is_given():
            return
        typed = self.listener.ask_passphrase(self.stack) if salt else ""
        if typed is None or (salt and not passphrase.opens(typed, salt)):
            problem = "has a passphrase" if typed is None else "has another passphrase"
            raise LodgerError(f"The stack {self.stack} {problem}. Export it as {passphrase.VARIABLE}.")
        os.environ[passphrase.VARIABLE] = typed

    def _patiently(self, name: str, operation: Callable[..., T]) -> T:
        """Repeats an operation that fails only on what the cloud holds for a while."""
        pauses = None
        earlier: list[Step] = []
        while True:
            run = Run(self.listener, steps=earlier)
            try:
                with self.guard():
                    return self._operate(name, run, operation)
            except RunFailedError as error:
                if not (seconds := _held_for(error)):
                    raise
                if pauses is None:
                    self.listener.note(f"The cloud holds a resource for up to {seconds} seconds. Waiting for it.")
                    pauses = Timeout(seconds + _SPARE_SECONDS).pauses(30)
                if (pause := next(pauses, None)) is None:
                    raise
            earlier = run.steps
            time.sleep(pause)

    def _operate(self, name: str, run: Run, operation: Callable[..., T]) -> T:
        call = partial(operation, on_event=run.take, color="never", suppress_outputs=True)
        with self.listener.during(name):
            try:
                return self._call(call, run)
            except _StaleLockError:
                self.listener.note("Removing the lock of a Pulumi that was killed on this computer.")
                self._call(self._stack.cancel)
                return self._call(call, run)

    def _call(self, call: Callable[[], T], run: Run | None = None) -> T:
        interrupts: list[int] = []

        def note_signal(number: int, _frame: object) -> None:
            interrupts.append(number)
            with suppress(OSError):
                os.write(2, b"Waiting for Pulumi to finish the steps that it has begun, so that none is lost.\n")

        try:
            with on_signal(signal.SIGINT, note_signal), on_signal(signal.SIGTERM, note_signal):
                return call()
        except auto.StackNotFoundError:
            raise LodgerError(f"Pulumi's backend has no stack {self.stack}. See: pulumi stack ls") from None
        except auto.ConcurrentUpdateError as error:
            holders = _LOCK_HOLDER.findall(str(error))
            is_stale = holders and all(host == socket.gethostname() and not _runs(int(pid)) for host, pid in holders)
            raise (_StaleLockError if is_stale else LodgerError)(
                f"Another Pulumi is working on the stack {self.stack}. Wait for it to end. "
                f"If it was killed, run: pulumi cancel --stack {self.stack}"
            ) from None
        except auto.CommandError as error:
            stderr = str(error).rpartition("\n stderr: ")[2].strip().removeprefix("error: ")
            raise (run.failure(stderr) if run else LodgerError(f"Pulumi failed: {stderr}")) from None
        except auto.InvalidVersionError as error:
            raise LodgerError(str(error)) from None
        finally:
            if interrupts:
                raise KeyboardInterrupt


class _StaleLockError(LodgerError):
    """Each holder of the stack's lock was a process on this computer, and is gone."""


def _runs(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _held_for(error: RunFailedError) -> int:
    seconds = [max(clouds.rules(cloud).held_for(each.message) or 0 for cloud in CLOUD_NAMES) for each in error.errors]
    return max(seconds) if all(seconds) else 0
