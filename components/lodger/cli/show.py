import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from lodger.cli.options import cluster_option, say_notes, target_options
from lodger.cli.own_program import heading, load_clusters, only_one
from lodger.cluster.cost import estimate
from lodger.cluster.summary import as_settings, summary
from lodger.config.overrides import check_overrides
from lodger.config.target import Target
from lodger.plan.model import Plan
from lodger.scaffold.better_defaults import better_defaults
from lodger.spec.layers import Layer


@click.command()
@target_options
@cluster_option
@click.option("--json", "as_json", is_flag=True, help="Print the settings, the cost and the notes as JSON.")
def show(stack: str | None, files: tuple[str, ...], sets: tuple[str, ...], cluster: str | None, as_json: bool) -> None:
    """Needs no credentials or network. It needs Pulumi only for a program of your own, which it runs in the sandbox."""
    target = Target(stack, files, sets)
    clusters = load_clusters(target, cluster)
    for each in [only_one(clusters, "--json")] if as_json else clusters:
        plan = each.plan if stack else _as_new_stack(target, each.plan)
        plan.require_sound_task()
        if each.project:
            check_overrides(each.config, each.project.root, target.input_files(), target.set_layers())
        if as_json:
            more = {"cost": estimate(plan).as_data(), "notes": [*plan.notes, *plan.warnings]}
            click.echo(json.dumps(as_settings(plan) | more, indent=2))
        else:
            click.echo(heading(plan, clusters) + summary(plan))
            say_notes(plan.notes, plan.warnings)


def _as_new_stack(target: Target, plan: Plan) -> Plan:
    """Nothing is up yet, so it has what `init` would choose."""

    def plan_with(layers: Sequence[Layer]) -> Plan:
        return target.load(Path.cwd(), more=layers).plan

    layers, notes = better_defaults(plan, plan_with, {}, None)
    better = plan_with(layers) if layers else plan
    return replace(better, notes=(*better.notes, *notes))
