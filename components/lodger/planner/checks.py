"""The checks that are the same on both clouds."""

from contextlib import suppress
from ipaddress import IPv4Network, collapse_addresses
from itertools import combinations
from pathlib import PurePosixPath

from lodger.errors import Topic, near_miss
from lodger.model import clouds
from lodger.model.machine_choice import NoMachineError
from lodger.model.node_script import needs_script
from lodger.model.plan import Plan, PoolPlan
from lodger.planner.defaults import Defaults, availability_of, unsold_pools
from lodger.settings.findings import Findings, config_set_line
from lodger.settings.keys import EXTRA_KEYS_PATH
from lodger.settings.layers import dotted
from lodger.settings.models import CLOUD_NAMES, Pool
from lodger.settings.values import acts_only_elsewhere

_NOT_ON_THE_INTERNET = tuple(
    map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8"))
)


def check(plan: Plan, findings: Findings) -> None:
    _note_other_clouds(plan, findings)
    regions = clouds.catalog(plan.cloud).REGIONS
    if plan.region not in regions:
        hint = near_miss(plan.region, regions)
        findings.warn(("region",), f"Lodger knows no region '{plan.region}', and uses it unchecked.{hint}")
    _check_way_in(plan, findings)
    _check_way_out(plan, findings)
    _check_identity(plan, findings)
    for pool in plan.pools:
        _note_machine(plan, pool, findings)
    _check_zone(plan, findings)
    _check_upkeep(plan, findings)


def _note_other_clouds(plan: Plan, findings: Findings) -> None:
    no_effect = f"has no effect on {CLOUD_NAMES[plan.cloud]}."
    for other in (cloud for cloud in CLOUD_NAMES if cloud != plan.cloud):
        for key in sorted(getattr(plan.spec, other).model_fields_set):
            findings.note((other, key), no_effect)
    for pool in plan.pools:
        for key, field in Pool.model_fields.items():
            if key in pool.settings.model_fields_set and acts_only_elsewhere(field, plan.cloud):
                findings.note(pool.path(key), no_effect)


def _note_machine(plan: Plan, pool: PoolPlan, findings: Findings) -> None:
    machine, path, cloud = pool.machine, pool.path("machine"), CLOUD_NAMES[plan.cloud]
    see = f"See: lodger machines --cloud {plan.cloud}"
    if machine.cpus is None:
        findings.note(path, f"{machine.name} is not in Lodger's table, so it is used unchecked.")
    if machine.retired:
        findings.warn(path, f"{cloud} has retired {machine.name} and will probably refuse it. {see}")
    if machine.is_closed:
        closed = f"{cloud} has closed the series of {machine.name} to new accounts, and raises no quota for it."
        findings.warn(path, f"{closed} {_instead_of(plan, pool) or see}")
    if not machine.accelerator and pool.settings.gpu_driver != "auto":
        findings.note(pool.path("gpu_driver"), f"has no effect, because {machine.name} has no GPU.")


def _instead_of(plan: Plan, pool: PoolPlan) -> str | None:
    machine = pool.machine
    if machine.cpus and machine.memory_gb and not machine.accelerator:
        size = {"machine": None, "cpus": f"{machine.cpus:g}+", "memory_gb": f"{machine.memory_gb:g}+"}
        with suppress(NoMachineError):
            other = Defaults(plan.spec, plan.cloud, plan.region).cheapest_machine(pool.settings.model_copy(update=size))
            if not other.is_closed:
                return f"For a new cluster, set it to {other.name}."
    return None


def _check_way_in(plan: Plan, findings: Findings) -> None:
    spec, ssh, tunnel = plan.spec, plan.spec.ssh, plan.networking.tunnel_key
    ways = {"ssh.jump_host": ssh.jump_host, "ssh.proxy_command": ssh.proxy_command, tunnel: plan.networking.uses_tunnel}
    chosen = [key for key, value in ways.items() if key and value]
    if len(chosen) > 1:
        findings.error(tuple(chosen[0].split(".")), f"cannot go with {chosen[1]}. Keep one way in.")
    if spec.firewall is False:
        for path, value in ((("ssh", "allow_from"), ssh.allow_from), (("ports",), spec.ports)):
            if value:
                findings.note(path, "has no effect with firewall: false. The network's own rules decide.")
    elif spec.ports and not ssh.allow_from:
        findings.note(("ports",), "stay closed from outside until ssh.allow_from names a range.")
    ranges = collapse_addresses(map(IPv4Network, ssh.allow_from))
    if spec.firewall is not False and any(each.prefixlen == 0 for each in ranges):
        findings.warn(("ssh", "allow_from"), "opens SSH and the listed ports to the whole internet.")
    if fix := _missing_way_in(plan, findings):
        findings.warn((), f"There is no way in to the nodes: {fix}", Topic.NO_WAY_IN)


def _missing_way_in(plan: Plan, findings: Findings) -> str | None:
    spec, ssh = plan.spec, plan.spec.ssh
    if plan.own_network and not plan.declares_firewall:
        return f"the new network has no rule that admits SSH. Run: {config_set_line('firewall', 'true')}"
    if plan.networking.uses_tunnel:
        return None
    if plan.own_network and spec.public_ips == "none" and not ssh.proxy_command:
        tunnel = plan.networking.tunnel_key
        key, value = (tunnel, "true") if tunnel else ("public_ips", "head")
        return f"they are private in a new network. Run: {config_set_line(key, value)}"
    from_inside = spec.public_ips == "none" or (not plan.own_network and (ssh.jump_host or ssh.proxy_command))
    if from_inside or spec.firewall is False or findings.is_unreadable(("ssh", "allow_from")):
        return None
    ranges = list(map(IPv4Network, ssh.allow_from))
    all_private = all(any(each.subnet_of(private) for private in _NOT_ON_THE_INTERNET) for each in ranges)
    if ranges and not (all_private and plan.own_network):
        return None
    line = config_set_line(f"ssh.allow_from[{len(ranges)}]", "YOUR_IP/32")
    lack = "holds only private addresses" if ranges else "is empty"
    return f"ssh.allow_from {lack}. With your own public address, run: {line}"


def _check_way_out(plan: Plan, findings: Findings) -> None:
    path, private_pools = ("egress",), [pool for pool in plan.pools if plan.has_private_nodes(pool)]
    if not private_pools:
        if plan.spec.egress:
            findings.note(path, "has no effect, because no node is without a public address.")
    elif plan.egress == "nat" and not plan.own_network:
        findings.error(
            path, "nat would be a write to someone else's network. Use route, and that network's own way out."
        )
    elif plan.egress == "nat":
        findings.note(path, "private nodes go out through NAT, which takes a public address. With route there is none.")
    elif plan.egress == "none":
        tasks = [plan.spec.task, *(pool.settings.task for pool in private_pools)]
        if any(task.setup or task.docker.image or task.ray.setup for task in tasks):
            findings.error(path, "is none, but the task's setup has to download on private nodes. Use nat or route.")


def _check_identity(plan: Plan, findings: Findings) -> None:
    identity = plan.spec.identity
    if identity is None or not identity.assign_roles:
        return
    if not identity.grants:
        findings.note(("identity", "assign_roles"), "has no effect without grants.")
    elif identity.existing is not None:
        findings.error(
            ("identity", "assign_roles"),
            "works only for an identity that the stack makes: destroy could remove a grant that was there before. "
            "Remove it and hand admin_commands to an administrator, or remove identity.existing.",
        )


def _check_zone(plan: Plan, findings: Findings) -> None:
    catalog = clouds.catalog(plan.cloud)
    for pool in unsold_pools(plan, plan.zone):
        machine = pool.machine
        what = machine.tpu or (machine.gpu.name if machine.gpu and machine.gpu_is_attached else machine.name)
        if selling := catalog.zones_selling(machine, plan.region):
            fix = f"Set zone to {' or '.join(selling)}, which replaces any nodes that are up."
        else:
            option = " --tpus" if machine.tpu else f" --gpus {machine.gpu.name}" if machine.gpu else ""
            fix = f"Nor does the rest of {plan.region}. See: lodger machines --cloud {plan.cloud}{option}"
        findings.warn(("zone",), f"by Lodger's table, {plan.zone} does not sell the {what} of pool {pool.name}. {fix}")
    for pool in (pool for pool in plan.pools if pool.count and pool.settings.machine is None):
        # Where the zones are known, there is a warning.
        has_zones = catalog.zones_selling(pool.machine, plan.region) is not None
        if not has_zones and availability_of(plan.cloud, pool.machine, plan.region).is_sold is False:
            findings.note(
                pool.path("machine"),
                f"Lodger's table has no machine that fits and is sold in {plan.region}, so {pool.machine.name} may be "
                "refused. The table can be out of date; if it is not, choose another region.",
            )


def _check_upkeep(plan: Plan, findings: Findings) -> None:
    stop = plan.spec.auto_stop
    if "time_zone" in stop.model_fields_set and not stop.at and not findings.is_unreadable(("auto_stop", "at")):
        findings.note(("auto_stop", "time_zone"), "has no effect without at.")
    if stop.idle and plan.spec.public_ips == "head" and len(plan.pools) > 1:
        findings.note(
            ("auto_stop", "idle"), "an idle head stops under a job on other pools, and is the way in to them."
        )
    if plan.extra_keys:
        needs_script(plan, EXTRA_KEYS_PATH, findings)
    for pool in plan.pools:
        _check_paths(plan, pool, findings)
        if pool.is_queued:
            _check_queued(plan, pool, findings)
        if not pool.can_stop:
            _refuse_stops(plan, pool, findings)
        if "on_eviction" in pool.settings.model_fields_set and not pool.settings.spot:
            findings.note_without_spot(pool.path("on_eviction"))


def _check_paths(plan: Plan, pool: PoolPlan, findings: Findings) -> None:
    for key in (key for key in ("disks", "scratch") if getattr(pool.settings, key)):
        needs_script(plan, pool.path(key), findings)
    for (one, first), (other, second) in combinations(pool.mount_paths.items(), 2):
        if PurePosixPath(first).is_relative_to(second) or PurePosixPath(second).is_relative_to(first):
            findings.error(other, f"{second} overlaps with {dotted(one)}, which is {first}. Change one.")


def _check_queued(plan: Plan, pool: PoolPlan, findings: Findings) -> None:
    if pool.settings.disks:
        nodes = "flex-start nodes" if pool.is_flex_start else "the hosts of a slice"
        findings.error(pool.path("disks"), f"{nodes} cannot have lasting disks. Mount a bucket instead.")
    if plan.extra_keys:
        findings.error(
            EXTRA_KEYS_PATH, f"the keys of the {pool.title} cannot change in place. List all under ssh.public_key."
        )


def _refuse_stops(plan: Plan, pool: PoolPlan, findings: Findings) -> None:
    why = "cannot stop, and bills until its run ends. Set it to null."
    if pool.machine.tpu:
        why = (
            "cannot stop, since a stopped TPU never starts again. Set it to null, and run pulumi destroy when "
            "the work is done. gcp.flex_start.run_duration ends a TPU at a set time."
        )
    for key in plan.spec.auto_stop.rules:
        findings.error(("auto_stop", key), f"the {pool.title} {why}")
