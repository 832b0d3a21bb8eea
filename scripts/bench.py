"""Times `pulumi preview` in the sandbox beside a plain program, and the offline commands. Run by `make bench`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from lodger.config.project import Project
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.runner import Sandbox
from lodger.scaffold.project_files import PROGRAM, write_project

HERE = Path(__file__).parent
KEY = (HERE.parent / "stacks" / "files" / "example.pub").read_text().strip()
PLACES: dict[str, dict[str, Any]] = {
    "azure": {"region": "westus"},
    "gcp": {"zone": "us-central1-a", "gcp": {"project": "bench"}},
}
MACHINES = {"azure": "Standard_D8s_v5", "gcp": "n2-standard-8"}
# Put before each program, to learn its own peak memory.
PEAK_MEMORY = """import atexit, pathlib, resource
atexit.register(lambda: pathlib.Path("peak").write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)))
"""


def cluster(cloud: str, count: int) -> dict[str, Any]:
    ssh = {"public_key": KEY, "allow_from": ["203.0.113.0/24"]}
    pools = {"main": {"machine": MACHINES[cloud], "count": count}}
    return {"lodger:cluster": {"cloud": cloud, **PLACES[cloud], "ssh": ssh, "pools": pools}}


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@dataclass
class Subject:
    sandbox: Sandbox

    @classmethod
    def make(cls, root: Path, config: dict[str, Any], program: Path | None = None) -> "Subject":
        write_project(root)
        (root / PROGRAM).write_text(PEAK_MEMORY + (program or root / PROGRAM).read_text())
        project = Project.require(root)
        project.stack_path("bench").write_text(json.dumps({"config": config}))
        return cls(Sandbox(project))

    def pulumi(self, *arguments: str) -> str:
        outcome = self.sandbox.run(["pulumi", *arguments], Conditions(), capture=True)
        if outcome.exit_status:
            raise click.ClickException(outcome.stdout + outcome.stderr)
        return outcome.stdout

    def preview(self) -> None:
        steps = json.loads(self.pulumi("preview", "--stack", "bench", "--json"))["steps"]
        self.types = Counter(step["newState"]["type"] for step in steps if step["newState"].get("custom"))

    @property
    def peak_mb(self) -> float:
        unit = 1024 * 1024 if sys.platform == "darwin" else 1024
        return int((self.sandbox.workspace.mirror / "peak").read_text()) / unit


def compare(cloud: str, count: int, runs: int, folder: Path) -> str:
    lodger = Subject.make(folder / "lodger", cluster(cloud, count))
    settings = {"plain:cloud": cloud, "plain:count": count, "plain:key": KEY}
    plain = Subject.make(folder / "plain", settings, HERE / "plain_program.py")
    for subject in (lodger, plain):
        subject.pulumi("stack", "init", "bench")
    # In turns, so that a busy moment falls on both.
    times = [(seconds(lodger.preview), seconds(plain.preview)) for _ in range(runs)]
    if lodger.types != plain.types:
        raise click.ClickException(f"The programs declare different resources: {lodger.types} and {plain.types}")
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return f"| {cloud} | {count} | {ours:.1f} s | {theirs:.1f} s | {ours / theirs:.2f} | {lodger.peak_mb:.0f} MB |"


def time_commands(folder: Path) -> None:
    write_project(folder)
    for cloud in PLACES:
        Project.require(folder).stack_path(cloud).write_text(json.dumps({"config": cluster(cloud, 500)}))
    click.echo("| Command, for 500 nodes | Time |\n|---|---|")
    for arguments in ("--help", "show azure", "permissions azure", "permissions gcp"):
        command = [str(Path(sys.executable).with_name("lodger")), *arguments.split()]
        run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
        click.echo(f"| `lodger {arguments}` | {statistics.median(seconds(run) for _ in range(7)):.2f} s |")


@click.command(help=__doc__)
@click.option("--cloud", "clouds", multiple=True, default=list(PLACES), type=click.Choice(list(PLACES)))
@click.option("--nodes", "counts", multiple=True, default=[1, 50, 200, 500], type=int)
@click.option("--runs", default=3, help="Each figure is the median of this many.")
def main(clouds: tuple[str, ...], counts: tuple[int, ...], runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        time_commands(Path(scratch, "commands"))
        click.echo("\n| Cloud | Nodes | Lodger | Plain | Ratio | Lodger's memory |\n|---|---|---|---|---|---|")
        for cloud in clouds:
            for count in counts:
                click.echo(compare(cloud, count, runs, Path(scratch, f"{cloud}-{count}")))


if __name__ == "__main__":
    main()
