"""Takes a one-node stack through its whole life in a real account. Run it with: make test-live"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from time import monotonic, sleep

import click

from live_leftovers import remove_group, search
from lodger.config.project import Project, write_project
from lodger.config.target import Target
from lodger.errors import LodgerError
from lodger.system.programs import call

STACK = "live"
#: Each cloud's cheapest machine that it offers widely, with the least disk that its image takes.
SMALLEST = {"azure": ("Standard_B2ats_v2", 30), "gcp": ("e2-micro", 10)}
_AT_ONCE = ("--yes", "--skip-preview")

#: Runs a command in the project's folder, and returns its stdout and whether it succeeded.
Run = Callable[[Sequence[str]], tuple[str, bool]]


class StepError(Exception):
    """Its text goes into the report, so it never quotes a command's output."""


@dataclass
class LiveTest:
    folder: Path
    run: Run
    #: Each step's name, outcome and seconds.
    steps: list[tuple[str, str, float]] = field(default_factory=list)
    is_interrupted: bool = False

    def prepare(self, cloud: str, settings: Sequence[str]) -> None:
        """Writes nothing to the cloud."""
        write_project(self.folder)
        call(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", STACK, "-f", "key"], self.folder)
        machine, disk_gb = SMALLEST[cloud]
        own = [f"cloud={cloud}", f"pools.main.machine={machine}", f"pools.main.disk_gb={disk_gb}"]
        own += ["ssh.public_key=key.pub", "ssh.private_key=key"]
        self._must("lodger", "init", STACK, *(f"--set={each}" for each in own), *settings)
        self.plan = Target(STACK).load(self.folder).plan
        if sum(pool.count for pool in self.plan.pools) != 1 or self.plan.spec.protect:
            raise StepError("the stack must have exactly one node, and no protect")
        self._must("pulumi", "stack", "select", "--create", STACK)
        self._pulumi("preview")

    def go(self) -> None:
        trial = {
            "up": lambda: self._pulumi("up", *_AT_ONCE),
            "no changes": self._no_changes,
            "ssh": self._log_in,
            "stop": self._stop,
            "start": self._start,
            "refresh": self._refresh,
            "search finds the node": self._search_finds_node,
        }
        try:
            for name, step in trial.items():
                if self.is_interrupted or any(outcome != "ok" for _, outcome, _ in self.steps):
                    self.steps.append((name, "skipped", 0))
                else:
                    self._record(name, step)
        finally:
            self._record("destroy", self._destroy)
            self._record("no leftovers", self._no_leftovers)

    @property
    def is_clean(self) -> bool:
        return all(outcome == "ok" for _, outcome, _ in self.steps[-2:])

    def report(self) -> str:
        versions = (f"{name} {metadata.version(name)}" for name in ("lodger", "pulumi-azure-native", "pulumi-gcp"))
        lines = [f"{self.plan.cloud}, {self.plan.region}, {self.plan.pools[0].machine.name}", ", ".join(versions)]
        return "\n".join([*lines, *(f"{name:22}{seconds:5.0f} s  {outcome}" for name, outcome, seconds in self.steps)])

    def _record(self, name: str, step: Callable[[], object]) -> None:
        _say(f"{name} ...")
        started, outcome = monotonic(), "ok"
        try:
            step()
        except StepError as error:
            outcome = f"FAILED: {error}"
        self.steps.append((name, outcome, monotonic() - started))

    def _must(self, *command: str) -> str:
        output, succeeded = self.run(command)
        if not succeeded:
            raise StepError(f"{' '.join(command[:2])} failed")
        return output

    def _pulumi(self, *arguments: str) -> None:
        self._must("pulumi", *arguments, f"--stack={STACK}", "--non-interactive")

    def _no_changes(self) -> None:
        self._pulumi("preview", "--expect-no-changes")

    def _log_in(self) -> None:
        """A node takes a few minutes to boot."""
        for _ in range(30):
            if self.run(["lodger", "ssh", STACK, "--", "true"])[1]:
                return
            if self.is_interrupted:
                break
            sleep(10)
        raise StepError("the node did not answer")

    def _stop(self) -> None:
        self._must("lodger", "stop", STACK, "--yes")
        status = json.loads(self.run(["lodger", "status", STACK, "--json"])[0] or "{}")
        if [node["state"] for node in status.get("nodes", ())] != ["stopped"]:
            raise StepError("status does not show the node as stopped")

    def _start(self) -> None:
        self._must("lodger", "start", STACK)
        self._log_in()

    def _refresh(self) -> None:
        self._pulumi("refresh", *_AT_ONCE)
        self._no_changes()

    def _search(self) -> list[tuple[str, str]]:
        try:
            return search(self.plan, Project.require(self.folder).config(STACK))
        except LodgerError as error:
            _say(str(error))
            raise StepError("the account could not be listed") from None

    def _search_finds_node(self) -> None:
        """Or an empty search after destroy would prove nothing."""
        if self.plan.nodes[0].name not in [name for _, name in self._search()]:
            raise StepError("it did not")

    def _destroy(self) -> None:
        try:
            self._pulumi("destroy", *_AT_ONCE)
        except StepError:
            # Azure holds a NIC for three minutes after a failed create.
            sleep(200)
            self._pulumi("destroy", *_AT_ONCE)
        for line in remove_group(self.plan, Project.require(self.folder).config(STACK)):
            _say(line)

    def _no_leftovers(self) -> None:
        if self._search():
            # A cloud's lists lag behind its deletes.
            sleep(60)
        if left := self._search():
            _say("\n".join(f"Left behind: {kind} {name}" for kind, name in left))
            raise StepError(
                ", ".join(f"{count} of {kind}" for kind, count in Counter(kind for kind, _ in left).items())
            )


def _say(text: str) -> None:
    # A terminal that has closed must not keep destroy from running.
    with suppress(OSError):
        click.echo(text, err=True)


def in_real_account(folder: Path) -> Run:
    """With a backend of its own, so that none of the user's stacks is touched."""
    (folder / "passphrase").write_text(secrets.token_hex())
    variables = {name: value for name, value in os.environ.items() if name != "PULUMI_CONFIG_PASSPHRASE"}
    variables |= {"PULUMI_BACKEND_URL": f"file://{folder}", "PULUMI_CONFIG_PASSPHRASE_FILE": str(folder / "passphrase")}

    def run(command: Sequence[str]) -> tuple[str, bool]:
        program = [sys.executable, "-P", "-m", "lodger"] if command[0] == "lodger" else command[:1]
        with (folder / "log").open("a") as log:
            try:
                # In a session of its own, so that Ctrl-C never cuts a write short.
                done = subprocess.run(
                    [*program, *command[1:]],
                    cwd=folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    start_new_session=True,
                )
            except OSError as error:
                print(error, file=log)
                return "", False
            print(done.stdout, file=log)
        return done.stdout, done.returncode == 0

    return run


@contextmanager
def _signals_deferred(test: LiveTest) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        test.is_interrupted = True
        _say("The stack is destroyed once this step has ended.")

    before = {each: signal.signal(each, interrupt) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("cloud", type=click.Choice(list(SMALLEST)))
@click.argument("settings", nargs=-1, type=click.UNPROCESSED)
def main(cloud: str, settings: tuple[str, ...]) -> None:
    """SETTINGS are options of `lodger init`, like: --set region=westus --allow-from 203.0.113.7"""
    # Not in a temporary folder, since the state must outlive a restart if destroy fails.
    folder = Path(tempfile.mkdtemp(prefix="lodger-live-", dir=Path.home()))
    test = LiveTest(folder, in_real_account(folder))
    try:
        try:
            test.prepare(cloud, settings)
        except (StepError, LodgerError) as error:
            raise click.ClickException(f"Nothing was created, because {error}.") from None
        finally:
            _say((folder / "log").read_text() if (folder / "log").exists() else "")
        click.confirm("Create these in your account, which costs money until they are destroyed?", abort=True, err=True)
    except BaseException:
        shutil.rmtree(folder)
        raise
    _say(f"The state and the log are in {folder}. Unlike the report, they hold your account's ids.")
    with _signals_deferred(test):
        test.go()
    click.echo(test.report())
    if not test.is_clean:
        _say(
            "SOMETHING MAY STILL BE BILLING. Read the log. To destroy again, run in that folder:\n"
            f'PULUMI_BACKEND_URL="file://$PWD" PULUMI_CONFIG_PASSPHRASE_FILE=passphrase pulumi destroy --stack {STACK}'
        )
    if any(outcome != "ok" for _, outcome, _ in test.steps):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
