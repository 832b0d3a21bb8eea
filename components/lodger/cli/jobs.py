import json

import click

from lodger.cli.deployed import jobs_of, stack_options
from lodger.cli.options import print_table, say
from lodger.remote.jobs import Job


@click.command()
@stack_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
def jobs(stack: str, cluster: str | None, as_json: bool) -> None:
    """The list starts with the oldest job, and includes jobs that other people started."""
    with jobs_of(stack, cluster) as (_, found):
        if as_json:
            click.echo(json.dumps([job.as_json() for job in found], indent=2))
        elif found:
            print_table(["ID", "STATE", "EXIT CODE", "STARTED", "NODES", "TASK ID"], map(_row, found))
        else:
            say(f"The nodes hold no job. Start one with: lodger run {stack}")


def _row(job: Job) -> list[object]:
    exit_code = "-" if job.exit_code is None else job.exit_code
    return [job.id, job.state, exit_code, job.as_json()["started"], job.node_count, job.task_id or "-"]
