"""`lodger show`, `permissions` and `machines`, which describe a cluster and its choices offline."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import click

from lodger.cli.options import cluster_option, print_table, say, say_notes, target_options
from lodger.cli.own_program import heading, is_left_to_program, load_clusters, only_one
from lodger.config.overrides import check_overrides
from lodger.config.target import Loaded, Target
from lodger.errors import Finding, InputError, Severity, near_miss
from lodger.model import clouds, machine_choice
from lodger.model.catalog import GPU_MEMORY_GB, GpuRequest, Machine, is_tpu
from lodger.model.permissions import PAUSE_STEPS, Need, by_scope, merge_needs, smallest_roles
from lodger.model.plan import Plan
from lodger.planner import permissions as role_file
from lodger.planner.defaults import availability_of, left_open
from lodger.planner.permissions import needs_of, offline_blueprint, request
from lodger.planner.summary import amount, as_settings, estimate, summary
from lodger.settings.models import CLOUD_NAMES, Cloud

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


@click.command()
@click.option("--cloud", type=click.Choice(list(CLOUD_NAMES), case_sensitive=False), help="List only this cloud.")
@click.option("--gpus", metavar="NAME[:COUNT]", help="List only machines with this GPU, like L4, H100:8 or 80GB+.")
@click.option("--tpus", is_flag=True, help="List GCP's TPUs instead, with their zones.")
@click.option("--region", metavar="REGION", help="Show this region's prices, and only its cloud's machines.")
def machines(cloud: Cloud | None, gpus: str | None, tpus: bool, region: str | None) -> None:
    """A pool can also name a machine type that is not listed.

    A price is the on-demand list price of the machine alone, without disks, addresses, traffic, buckets or image
    licences. It does not mean that the region sells the machine. With --gpus, the last column lists regions that do.
    """
    if region is not None:
        cloud, region = _find_region(region, cloud)
    regions = {each: region or clouds.catalog(each).table().home for each in CLOUD_NAMES if cloud in (None, each)}
    if tpus and gpus:
        raise InputError.at("--tpus", "cannot go with --gpus. Pass one of the two.")
    if gpus and is_tpu(gpus):
        raise InputError.at("--gpus", f"{gpus} is a TPU. Pass --tpus instead.")
    if tpus:
        _print_tpus(list(regions), region)
        return
    found = [(each, machine) for each in regions for machine in _machines_to_list(each, gpus)]
    if gpus and not found:
        request = GpuRequest.parse(gpus)
        hint = near_miss(request.name, GPU_MEMORY_GB)
        why = machine_choice.not_sold(clouds.catalog(cloud), [request]) if cloud else f"no machine has {gpus}.{hint}"
        raise InputError.at("--gpus", why)

    def row(cloud: Cloud, machine: Machine) -> Iterator[object]:
        yield from (cloud, machine.name, f"{machine.cpus:g}", f"{machine.memory_gb:g}", machine.gpu or "")
        price = clouds.catalog(cloud).offer(machine, regions[cloud]).price
        yield from (regions[cloud], clouds.catalog(cloud).table().as_of, "unknown" if price is None else amount(price))
        if gpus:
            yield ",".join(_regions_selling(cloud, machine)) or "unknown"

    header = ("CLOUD", "MACHINE", "VCPUS", "MEMORY_GB", "GPUS", "REGION", "AS_OF", "ABOUT_USD_PER_HOUR")
    print_table((*header, "SOLD_IN") if gpus else header, [list(row(*each)) for each in found])
    say_notes(_machine_notes(found, has_regions=bool(gpus)))


def _machines_to_list(cloud: Cloud, gpus: str | None) -> list[Machine]:
    listed = [machine for machine in clouds.catalog(cloud).machines() if machine.choosable]
    if not gpus:
        return listed
    try:
        request = GpuRequest.parse(gpus)
    except ValueError as error:
        raise InputError.at("--gpus", str(error)) from None
    if gpus.rpartition(":")[2].replace(".", "").isdigit():
        return [each for each in listed if request.accepts(each.gpu)]
    return [each for each in listed if each.gpu and request.accepts_model(each.gpu.name, each.gpu.memory_gb)]


def _regions_selling(cloud: Cloud, machine: Machine) -> list[str]:
    offers = {region: availability_of(cloud, machine, region) for region in clouds.catalog(cloud).REGIONS}
    return [region for region, each in offers.items() if each.is_sold or (each.is_sold is None and each.price)]


def _machine_notes(found: Sequence[tuple[Cloud, Machine]], *, has_regions: bool) -> Iterator[str]:
    for cloud in dict.fromkeys(cloud for cloud, _ in found):
        own, home = [machine for each, machine in found if each == cloud], clouds.catalog(cloud).table().home
        if closed := dict.fromkeys(machine.family for machine in own if machine.is_closed):
            yield f"{CLOUD_NAMES[cloud]} has closed these series to new accounts: {', '.join(closed)}."
        if has_regions and any(clouds.catalog(cloud).zones_selling(machine, home) is None for machine in own):
            yield f"on {CLOUD_NAMES[cloud]}, SOLD_IN has the regions with a price. An account may be offered fewer."


def _print_tpus(on: Sequence[Cloud], region: str | None) -> None:
    rows = []
    for cloud in on:
        rules = clouds.catalog(cloud)
        regions = [region] if region else rules.REGIONS
        for host in rules.tpu_hosts():
            prices = [price for each in regions if (price := rules.offer(host, each).price)]
            size = (host.tpu and host.tpu.name, host.name, f"{host.cpus:g}", f"{host.memory_gb:g}")
            if zones := [zone for each in regions for zone in rules.zones_selling(host, each) or ()]:
                rows.append((cloud, *size, amount(min(prices)) if prices else "unknown", ",".join(zones)))
    if not rows:
        raise InputError.at("--tpus", f"Lodger knows none in {region or CLOUD_NAMES[on[0]]}. Pass --tpus alone.")
    print_table(("CLOUD", "TPU", "MACHINE", "VCPUS", "MEMORY_GB", "FROM_USD_PER_HOUR", "SOLD_IN"), rows)
    say_notes(["these have one host. A larger TPU, like v6e-16 or v5p-32, is a slice of hosts with four chips each."])


def _find_region(written: str, cloud: Cloud | None) -> tuple[Cloud, str]:
    region = written.replace(" ", "").lower()
    catalogs = {each: clouds.catalog(each) for each in CLOUD_NAMES}
    cloud_of = {name: each for each, rules in catalogs.items() for name in (*rules.REGIONS, *rules.table().regions)}
    if region not in cloud_of:
        hint = near_miss(region, (name for name, each in cloud_of.items() if cloud in (None, each)))
        examples = " or ".join(clouds.catalog(each).table().home for each in CLOUD_NAMES if cloud in (None, each))
        raise InputError.at("--region", f"Lodger knows no region '{written}'.{hint or f' Write it like {examples}.'}")
    if cloud not in (None, cloud_of[region]):
        raise InputError.at("--region", f"{region} is on {CLOUD_NAMES[cloud_of[region]]}. Change or remove --cloud.")
    return cloud_of[region], region
