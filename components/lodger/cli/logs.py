import signal
import sys

import click

from lodger.cli.deployed import jobs_of, stack_options
from lodger.cli.job_output import Terminal, ending, how_to_follow, require_success
from lodger.cli.options import say
from lodger.remote.following import Follower
from lodger.remote.jobs import find_job


@click.command()
@stack_options
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--follow", "-f", is_flag=True, help="Follow until the job ends. Exit with 1 unless it succeeded.")
def logs(stack: str, cluster: str | None, job_id: str | None, follow: bool) -> None:
    """The default is the latest job. Ctrl-C leaves the job running."""
    with jobs_of(stack, cluster) as (fleet, jobs):
        job = find_job(jobs, job_id, stack)
        follower = Follower(fleet, job, Terminal(job))
        try:
            job = follower.to_the_end() if follow else follower.so_far()
        except KeyboardInterrupt:
            say(f"Detached from job {job.id}.\n{how_to_follow(job, stack)}")
            sys.exit(128 + signal.SIGINT)
    if follow or not job.is_known:
        require_success(job, stack)
    else:
        say(ending(job, stack))
