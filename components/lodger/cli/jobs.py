import json

import click

from lodger.cli.deployed import jobs_of, stack_options
from lodger.cli.options import print_table, say


@click.command()
@stack_options
@click.option("--json", "as_json", is_flag=True, help="Print a list of id, state, exit_code, started and nodes.")
def jobs(stack: str, cluster: str | None, as_json: bool) -> None:
    """List the jobs that the nodes hold, oldest first, whoever started them."""
    with jobs_of(stack, cluster) as (_, found):
        listed = [job.as_json() for job in found]
    if as_json:
        click.echo(json.dumps(listed, indent=2))
    elif listed:
        rows = (
            [
                job["id"],
                job["state"],
                "-" if job["exit_code"] is None else job["exit_code"],
                job["started"],
                len(job["nodes"]),
            ]
            for job in listed
        )
        print_table(["ID", "STATE", "EXIT CODE", "STARTED", "NODES"], rows)
    else:
        say(f"The nodes hold no job. Start one with: lodger run {stack}")
