"""`lodger show` and `permissions`, which describe a cluster from its settings alone."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import click

from lodger.cli.options import cluster_option, print_table, say, say_notes, target_options
from lodger.cli.own_program import heading, is_left_to_program, load_clusters, only_one
from lodger.config.overrides import check_overrides
from lodger.config.target import Loaded, Target
from lodger.errors import Finding, InputError, Severity
from lodger.model import clouds
from lodger.model.permissions import PAUSE_STEPS, Need, by_scope, merge_needs, smallest_roles
from lodger.model.plan import Plan
from lodger.planner import permissions as role_file
from lodger.planner.defaults import left_open
from lodger.planner.permissions import needs_of, offline_blueprint, request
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


@click.command()
@target_options
@cluster_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the keys permission, scope, steps and because.")
@click.option("--role-file", "as_role", is_flag=True, help="Print a custom role for az or gcloud.")
@click.option("--request", "as_request", is_flag=True, help="Print an access request for an administrator.")
@click.option("--scope", help="List only what is needed at this scope. Give its full ID or the last part of it.")
def permissions(
    stack: str | None,
    files: tuple[str, ...],
    sets: tuple[str, ...],
    cluster: str | None,
    as_json: bool,
    as_role: bool,
    as_request: bool,
    scope: str | None,
) -> None:
    """Covers up, refresh, update and destroy. Needs no credentials or network.
    It needs Pulumi only for a program of your own, which it runs in the sandbox.
    """
    if as_json + as_role + as_request > 1:
        raise click.UsageError("Give only one of --json, --role-file and --request.")
    if as_request and scope:
        raise click.UsageError("--request covers every scope, so leave out --scope.")
    clusters = load_clusters(Target(stack, files, sets), cluster)
    found = [(loaded, *_needs(loaded)) for loaded in clusters]
    everything = [need for _, needs, _ in found for need in needs]
    if not (wanted := _within(everything, scope)):
        raise InputError.at("--scope", f"is none of this config's scopes: {', '.join(by_scope(everything))}")
    if as_json:
        click.echo(json.dumps([need.as_json() for need in (merge_needs(wanted) if found[1:] else wanted)], indent=2))
    elif as_role:
        plan = only_one(clusters, "--role-file").plan
        click.echo(role_file.role_file(plan, wanted))
        say("\n".join(role_file.instructions(plan, wanted)))
    elif as_request:
        is_own_program = is_left_to_program(Target(stack, files, sets))
        click.echo("\n\n".join(_request(loaded, needs, is_own_program) for loaded, needs, _ in found))
    else:
        for index, (loaded, needs, _) in enumerate(found):
            click.echo(("\n" if index else "") + heading(loaded.plan, clusters), nl=False)
            _print_needs(loaded.plan, _within(needs, scope))
    say_notes(dict.fromkeys(str(note) for *_, notes in found for note in notes))


def _needs(loaded: Loaded) -> tuple[list[Need], list[Finding]]:
    plan, access = loaded.plan, clouds.access(loaded.plan.cloud)
    needs = needs_of(offline_blueprint(plan))
    scopes = {scope: access.with_account(scope, plan, loaded.config.text) for scope in by_scope(needs)}
    notes = list(access.account_notes(plan, scopes.values()))
    return [replace(need, scope=scopes[need.scope]) for need in needs], notes


def _within(needs: Sequence[Need], scope: str | None) -> list[Need]:
    return [need for need in needs if not scope or f"/{need.scope}".lower().endswith(f"/{scope}".lower())]


def _request(loaded: Loaded, needs: Sequence[Need], is_own_program: bool) -> str:
    plan = loaded.plan
    fill_in = partial(clouds.access(plan.cloud).with_account, plan=plan, config=loaded.config.text)
    return request(offline_blueprint(plan), needs, fill_in, is_own_program=is_own_program)


def _print_needs(plan: Plan, needs: Sequence[Need]) -> None:
    for scope, here in by_scope(needs).items():
        always = [need for need in here if not need.only_when]
        click.echo(f"On {scope}")
        print_table(("PERMISSION", "STEPS", "FOR"), [(n.permission, ", ".join(n.steps), n.because) for n in always])
        if roles := smallest_roles(clouds.access(plan.cloud).BUILT_IN, {need.permission for need in always}):
            click.echo(f"Smallest built-in roles that suffice: {' + '.join(role.name for role in roles)}")
        click.echo()
    rare = dict.fromkeys((n.permission, n.only_when) for n in needs if n.only_when and not n.is_for_pausing)
    if rare:
        click.echo("Only in some cases")
        print_table(("PERMISSION", "ONLY WHEN"), list(rare))
    if pausing := [(need.permission, step) for need in needs for step in need.steps if step in PAUSE_STEPS]:
        click.echo("\nFor lodger stop, start and status")
        print_table(("PERMISSION", "COMMAND"), pausing)
