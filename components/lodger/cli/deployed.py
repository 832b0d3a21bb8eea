"""What the commands that work on a deployed stack share."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from lodger.cli.options import Command, cluster_option, complete_stack, say_notes
from lodger.config.target import Target
from lodger.errors import InputError, LodgerError
from lodger.jobs.fleet import Fleet, open_fleet
from lodger.jobs.pool_task import expand_home
from lodger.jobs.records import Job, SilentNodesError, list_jobs
from lodger.model.record import ClusterRecord
from lodger.settings.models import ClusterSpec
from lodger.stack import state
from lodger.stack.inventory import Inventory
from lodger.stack.state import Deployment, find_deployment

FORGOTTEN = "has this stack's name but is not in its state, so destroy would leave it. It may be a teammate's."


def stack_options(command: Command) -> Command:
    """Adds the parameters `stack` and `cluster`."""
    return click.argument("stack", shell_complete=complete_stack)(cluster_option(command))


def with_current_key(deployment: Deployment, spec: ClusterSpec | None = None) -> ClusterRecord:
    """The record with the private key of today's config, which needs no `pulumi up` to take effect."""
    spec = spec or current_spec(deployment)
    written = (spec.ssh.private_key if spec else None) or deployment.record.private_key
    key: Path | None = deployment.project.root / expand_home(written) if written else None
    if key and not key.is_file():
        say_notes([f"ssh.private_key: {key} does not exist here, so ssh tries your agent and its usual keys."])
        key = None
    return deployment.record.model_copy(update={"private_key": key and str(key)})


def current_spec(deployment: Deployment) -> ClusterSpec | None:
    try:
        return Target(deployment.stack).load(deployment.project.root, state=deployment.export).plan.spec
    except InputError:
        # A half-edited config must not lock anyone out, and a program of one's own has none.
        return None


@contextmanager
def jobs_of(stack: str, cluster: str | None) -> Iterator[tuple[Fleet, list[Job]]]:
    """The jobs on the cluster's nodes, and the logins that found them."""
    record = with_current_key(find_deployment(Path.cwd(), stack, cluster))
    with open_fleet(state.survey(record).record if record.queued_pools else record) as fleet:
        try:
            jobs, warnings = list_jobs(fleet, stack)
        except SilentNodesError:
            if _has_stopped(record):
                raise SilentNodesError(
                    "The nodes are stopped, and jobs and their logs are kept on them. To start them, which bills "
                    f"again, run: {start_line(stack, cluster)}"
                ) from None
            raise
        say_notes([], warnings)
        yield fleet, jobs


def _has_stopped(record: ClusterRecord) -> bool:
    """Whether all nodes are stopped and can start. False if the cloud cannot be asked."""
    try:
        found = state.survey(record)
    except LodgerError:
        return False
    return 0 < len(found.record.nodes) == sum(not node.tpu for node in found.stopped)


def warn_of_interrupted(inventory: Inventory, stack: str) -> None:
    if inventory.interrupted:
        lines = [
            "A pulumi up is creating these, or was interrupted while it did:",
            *(f"  - {each}" for each in inventory.interrupted),
            "If no pulumi up is running any more, destroy does not know them. Delete those that exist, and run:",
            f"  pulumi cancel --stack {stack}",
            f"  pulumi refresh --clear-pending-creates --stack {stack}",
        ]
        say_notes([], ["\n".join(lines)])


def start_line(stack: str, cluster: str | None) -> str:
    return shlex.join(["lodger", "start", stack, *(["--cluster", cluster] if cluster else [])])


def counted(nodes: int) -> str:
    return "1 node" if nodes == 1 else f"{nodes} nodes"
