"""What `stop`, `down` and `launch` do for the jobs and uploads on the nodes that they end."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click

from lodger.cli.options import Command, say, warn
from lodger.errors import LodgerError
from lodger.jobs.wind_up import Work, find_work, look_again, wind_up
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.wind_up import DELETION, Progress


def drop_uploads_option(command: Command) -> Command:
    """Adds the parameter `drop_uploads`."""
    text = "Go on even if files that were written to a bucket mount cannot be uploaded."
    return click.option("--drop-uploads", is_flag=True, help=text)(command)


@dataclass(frozen=True)
class WorkInProgress:
    """Find it before the question, show it with the question, and wind it up after the yes."""

    cause: str
    clusters: Sequence[Work]

    @classmethod
    def find(
        cls, records: Iterable[ClusterRecord], cause: str, ends: Callable[[NodeRecord], bool] = lambda _: True
    ) -> "WorkInProgress":
        """Never fails: a node that cannot be asked is named instead."""
        return cls(cause, [find_work(record, ends) for record in records])

    @property
    def has_jobs(self) -> bool:
        return any(work.jobs for work in self.clusters)

    @property
    def takes_time(self) -> bool:
        return any(not each.is_over for work in self.clusters for each in work.progress.values())

    def show(self) -> None:
        for work in self.clusters:
            for job_id, nodes in work.jobs.items():
                say(f"  - Job {job_id} is running on {_keys(nodes)}. It is cancelled first, with its grace period.")
            for node, upload in self._uploads(work):
                fate = f"cannot be uploaded: {upload['obstacle']}" if upload["obstacle"] else "will be uploaded first"
                say(f"  - On {node.key}, {_files(upload)} {fate}.")
            _warn_of_silent(work)

    def wind_up(self, *, drop_uploads: bool) -> None:
        """Raises if the nodes must not be ended: a job has started since `find`, or files would be dropped."""
        fresh = [look_again(work) for work in self.clusters]
        self._refuse_new_jobs(fresh)
        told: set[str] = set()

        def tell(node: NodeRecord, progress: Progress) -> None:
            what = f"job {', '.join(progress.jobs)} to end" if progress.jobs else "its uploads"
            if (line := f"{node.key}: waiting for {what}.") not in told:
                told.add(line)
                say(line)

        left = [wind_up(work, self.cause, tell) for work in fresh]
        self._refuse_new_jobs(left)
        if told:
            # A node that was done early has not been watched since.
            self._refuse_new_jobs([look_again(work) for work in left])
        for work in (*fresh, *left):
            _warn_of_silent(work)
        stuck = [
            f"  - {node.key}: {_files(each)}: {each['obstacle']}" for work in left for node, each in self._uploads(work)
        ]
        if stuck and not drop_uploads:
            advice = "No node was ended, so they go on billing. Save the files, or pass --drop-uploads."
            raise LodgerError("\n".join(["These files have not reached their bucket:", *stuck, advice]))
        if stuck:
            warn("\n".join(["These files will not reach their bucket:", *stuck]))

    def _uploads(self, work: Work) -> list[tuple[NodeRecord, Mapping[str, Any]]]:
        """What an earlier mount left in its cache is lost only with the disk."""
        return [
            (node, upload)
            for node, progress in work.progress.items()
            for upload in progress.uploads
            if upload["is_mounted"] or self.cause == DELETION
        ]

    def _refuse_new_jobs(self, now: Sequence[Work]) -> None:
        for shown, work in zip(self.clusters, now, strict=True):
            for job_id, nodes in work.jobs.items():
                if job_id not in shown.jobs:
                    raise LodgerError(
                        f"Job {job_id} has started on {_keys(nodes)} meanwhile, so no node was ended. "
                        "To end that job too, run the command again."
                    )


def _warn_of_silent(work: Work) -> None:
    if work.silent:
        reason = next(iter(work.silent.values())).rstrip(".")
        warn(
            f"{_keys(work.silent)} could not be reached ({reason}). "
            "Any job or upload there gets only the time that the node's shutdown gives it."
        )


def _keys(nodes: Iterable[NodeRecord]) -> str:
    return ", ".join(node.key for node in nodes)


def _files(upload: Mapping[str, Any]) -> str:
    more = upload["count"] - len(upload["names"])
    return ", ".join(upload["names"]) + f" and {more} more" * bool(more)
