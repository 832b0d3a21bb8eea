import json
from dataclasses import replace

import click

from lodger.cli.options import cluster_option, say_notes, target_options
from lodger.cli.own_program import heading, load_clusters, only_one
from lodger.config.overrides import check_overrides
from lodger.config.target import Target
from lodger.errors import Finding, Severity
from lodger.planner.defaults import left_open
from lodger.planner.summary import as_settings, estimate, summary

_AS_NEW = (
    "This is what a new stack gets. A deployed pool keeps its own {keys}, which may differ. "
    "See: pulumi preview --stack {stack}"
)


@click.command()
@target_options
@cluster_option
@click.option("--json", "as_json", is_flag=True, help="Print the settings, the cost and the notes as JSON.")
def show(stack: str | None, files: tuple[str, ...], sets: tuple[str, ...], cluster: str | None, as_json: bool) -> None:
    """Needs no credentials or network. It needs Pulumi only for a program of your own, which it runs in the sandbox."""
    target = Target(stack, files, sets)
    clusters = load_clusters(target, cluster)
    for each in [only_one(clusters, "--json")] if as_json else clusters:
        plan = each.plan
        plan.require_sound_task()
        if stack and (keys := left_open(plan)):
            as_new = Finding("", _AS_NEW.format(keys=", ".join(keys), stack=stack), Severity.NOTE)
            plan = replace(plan, findings=(*plan.findings, as_new))
        if each.project:
            notes = check_overrides(each.config, each.project.root, target.input_files(), target.set_layers())
            plan = replace(plan, findings=(*plan.findings, *notes))
        if as_json:
            more = {"cost": estimate(plan).as_data(), "notes": [*plan.notes, *plan.warnings]}
            click.echo(json.dumps(as_settings(plan) | more, indent=2))
        else:
            click.echo(heading(plan, clusters) + summary(plan))
            say_notes(plan.notes, plan.warnings)
