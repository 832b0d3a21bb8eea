import click

from lodger.cli.deployed import jobs_of, stack_options
from lodger.cli.job_output import Terminal, ending
from lodger.cli.options import say, say_notes
from lodger.errors import LodgerError
from lodger.node.jobs import FAILED, RUNNING
from lodger.remote.following import Follower
from lodger.remote.jobs import find_job


@click.command()
@stack_options
@click.argument("job_id", metavar="[ID]", required=False)
def cancel(stack: str, cluster: str | None, job_id: str | None) -> None:
    """The default is the latest job. Waits until the job has ended and its uploads have finished."""
    with jobs_of(stack, cluster) as (fleet, jobs):
        job = find_job(jobs, job_id, stack)
        others = [each.id for each in jobs if each.state == RUNNING and each is not job]
        if job.state != RUNNING:
            say(f"Job {job.id} is not running: its state is {job.state}.")
        else:
            say(f"Cancelling job {job.id}.")
            job = Follower(fleet, job, Terminal(job)).cancel_and_wait()
            # The last checkpoint may not have arrived.
            if job.state == FAILED:
                raise LodgerError(ending(job, stack))
            say(ending(job, stack))
    say_notes(f"job {other} is still running. To stop it: lodger cancel {stack} {other}" for other in others)
    if not job.is_known or (not job.linked and len(job.results) < job.node_count):
        raise LodgerError(f"Not every node of job {job.id} answered, so it may still run there. Try again.")
