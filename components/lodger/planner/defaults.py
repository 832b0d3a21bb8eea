"""Chooses what the settings leave open: each pool's machine, image, boot disk and eviction policy.

A pool that exists keeps what its state records, so neither an upgrade nor a new price table replaces a node.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lodger.errors import Topic
from lodger.model import clouds
from lodger.model.catalog import Machine, Offer
from lodger.model.machine_choice import NoMachineError, is_known_to_fit, machine_for
from lodger.model.migrations import spelled_as_deployed
from lodger.model.plan import ExistingCluster, ExistingPool, Plan, PoolKind, PoolPlan, cost_of_replacing
from lodger.settings.findings import Findings
from lodger.settings.models import Cloud, ClusterSpec, Pool


def availability_of(cloud: Cloud, machine: Machine, region: str) -> Offer:
    """The list of zones is newer than what the prices tell of where a machine is sold."""
    found, selling = clouds.catalog(cloud).offer(machine, region), clouds.catalog(cloud).zones_selling(machine, region)
    # It knows CPU machines only by family, and a zone may lack the largest of one.
    if selling is None or (selling and not machine.accelerator):
        return found
    return replace(found, is_sold=bool(selling))


def lacks(cloud: Cloud, machine: Machine, region: str, zone: str | None) -> bool:
    """Tells whether the zone is known not to sell the machine."""
    rules = clouds.catalog(cloud)
    selling = rules.zones_selling(machine, region)
    return selling is not None and zone in rules.zones(region) and zone not in selling


def _unsold(plan: Plan, zone: str | None) -> list[PoolPlan]:
    return [pool for pool in plan.pools if pool.count and lacks(plan.cloud, pool.machine, plan.region, zone)]


def best_zones(plan: Plan) -> list[str]:
    """Returns the region's zones that lack the fewest machines. A CPU machine is easier to change than a GPU."""

    def lacking(zone: str) -> tuple[int, int]:
        machines = [pool.machine for pool in _unsold(plan, zone)]
        return sum(bool(each.accelerator or each.tpu) for each in machines), len(machines)

    by_zone = {zone: lacking(zone) for zone in clouds.catalog(plan.cloud).zones(plan.region)}
    return [zone for zone, lacked in by_zone.items() if lacked == min(by_zone.values())]


def check(plan: Plan, findings: Findings) -> None:
    for pool in _unsold(plan, plan.zone):
        machine = pool.machine
        what = machine.tpu or (machine.gpu.name if machine.gpu and machine.gpu_is_attached else machine.name)
        if selling := clouds.catalog(plan.cloud).zones_selling(machine, plan.region):
            fix = f"Set zone to {' or '.join(selling)}, which replaces any nodes that are up."
        else:
            option = " --tpus" if machine.tpu else f" --gpus {machine.gpu.name}" if machine.gpu else ""
            fix = f"Nor does the rest of {plan.region}. See: lodger machines --cloud {plan.cloud}{option}"
        findings.warn(("zone",), f"by Lodger's table, {plan.zone} does not sell the {what} of pool {pool.name}. {fix}")
    for pool in (pool for pool in plan.pools if pool.count and pool.settings.machine is None):
        # Where the zones are known, there is a warning.
        has_zones = clouds.catalog(plan.cloud).zones_selling(pool.machine, plan.region) is not None
        if not has_zones and availability_of(plan.cloud, pool.machine, plan.region).is_sold is False:
            findings.note(
                pool.path("machine"),
                f"Lodger's table has no machine that fits and is sold in {plan.region}, so {pool.machine.name} may be "
                "refused. The table can be out of date; if it is not, choose another region.",
            )


@dataclass(frozen=True)
class Defaults:
    spec: ClusterSpec
    cloud: Cloud
    region: str
    existing: ExistingCluster = field(default_factory=ExistingCluster)

    @property
    def zone(self) -> str | None:
        """Returns None while the zone is free to follow the machines."""
        kept = self.existing.zone
        return self.spec.zone or (kept if kept and clouds.catalog(self.cloud).region_of(kept) == self.region else None)

    def cheapest_machine(self, pool: Pool) -> Machine:
        """Raises `NoMachineError`."""

        def offer(machine: Machine) -> Offer:
            found = availability_of(self.cloud, machine, self.region)
            is_lacking = lacks(self.cloud, machine, self.region, self.zone)
            return replace(found, is_sold=False) if is_lacking else found

        def suits(machine: Machine) -> bool:
            is_queued = clouds.catalog(self.cloud).pool_kind(self.spec, machine) is not PoolKind.VMS
            return clouds.catalog(self.cloud).suits(machine, pool, is_queued)

        return machine_for(clouds.catalog(self.cloud), pool, self.spec.allowed_machines, offer, suits)

    def pool(self, name: str, settings: Pool) -> PoolPlan:
        """Raises `NoMachineError`."""
        old = self.existing.pools.get(name)
        # In another place its nodes are new ones.
        if old is None or (old.region, old.zone) != (self.region, self.zone):
            return self._new_pool(name, settings, self.cheapest_machine(settings))
        had = self._machine_of(old)
        fits = had and settings.machine is None and is_known_to_fit(had, settings, self.spec.allowed_machines)
        machine = had if had and fits else self.cheapest_machine(settings)
        pool = self._new_pool(name, settings, spelled_as_deployed(machine, settings.machine, old))
        kept = {"disk_gb": old.disk_gb, "on_eviction": settings.spot and pool.can_stop and old.on_eviction}
        pool = replace(pool, settings=_filled(pool.settings, {key: value for key, value in kept.items() if value}))
        if old.image and had and self._keeps_image(pool, old.image, had):
            pool = replace(pool, image=old.image)
        return replace(pool, boot_data=old.boot_data)

    def settled(self, plan: Plan, findings: Findings) -> Plan:
        """Adds what depends on all of the pools together: the zone and the sizes of the boot disks."""
        if self.zone:
            plan = replace(plan, zone=self.zone)
        elif plan.zone and (zones := best_zones(plan)) and plan.zone not in zones:
            findings.note(("zone",), f"is {zones[0]}, because {plan.zone} does not sell the cluster's machines.")
            plan = replace(plan, zone=zones[0])
        return replace(plan, pools=clouds.catalog(self.cloud).with_boot_disks(plan.pools, findings))

    def report_kept(self, plan: Plan, findings: Findings) -> None:
        """Says where an existing pool differs from a new one."""
        for pool in (pool for pool in plan.pools if pool.name in self.existing.pools):
            given = self.spec.pools[pool.name]
            if pool.settings.on_eviction != given.on_eviction and pool.can_stop:
                findings.warn(
                    pool.path("on_eviction"),
                    "an eviction deletes this pool's nodes and their boot disks, as it did when they were made. "
                    f"To stop them instead, set it to stop. {cost_of_replacing(pool)}",
                    Topic.EXISTING_NODES,
                )
            with suppress(NoMachineError):
                new = self._new_pool(pool.name, given, self.cheapest_machine(given))
                for key, kept, default in _differences(pool, new):
                    findings.note(pool.path(key), f"stays {kept}, as deployed. A new pool would get {default}.")

    def _new_pool(self, name: str, settings: Pool, machine: Machine) -> PoolPlan:
        rules = clouds.catalog(self.cloud)
        image = rules.default_image(machine, settings.gpu_driver) if settings.image is None else settings.image
        pool = PoolPlan(name, settings, machine, rules.pool_kind(self.spec, machine), image)
        if settings.spot and not pool.can_stop:
            return replace(pool, settings=_filled(settings, {"on_eviction": "delete"}))
        return pool

    def _machine_of(self, old: ExistingPool) -> Machine | None:
        try:
            return machine_for(clouds.catalog(self.cloud), Pool(machine=old.machine, gpus=old.gpus or ()))
        except NoMachineError:
            return None

    def _keeps_image(self, pool: PoolPlan, image: str, had: Machine) -> bool:
        """An image goes if it is the user's own and no longer named, or if an edit has made it unfit."""
        rules, driver = clouds.catalog(self.cloud), pool.settings.gpu_driver
        if pool.settings.image is not None or (line := rules.image_line(image)) is None:
            return False
        default = rules.default_image(pool.machine, driver)
        has_same_gpu = (had.gpu and had.gpu.name) == (pool.machine.gpu and pool.machine.gpu.name)
        suits_driver = driver == "auto" or line == rules.image_line(default)
        return has_same_gpu and rules.default_image(had, driver) == default and suits_driver


def left_open(plan: Plan) -> list[str]:
    """Returns the keys for which a deployed cluster may have other values than a new one."""
    pools = plan.spec.pools.values()
    keys = [key for key in ("machine", "image", "disk_gb") if any(key not in pool.model_fields_set for pool in pools)]
    if any(pool.spot and "on_eviction" not in pool.model_fields_set for pool in pools):
        keys.append("on_eviction")
    return [*keys, "zone"] if plan.zone != plan.spec.zone else keys


def _filled(settings: Pool, values: dict[str, Any]) -> Pool:
    return settings.model_copy(update={key: values[key] for key in values.keys() - settings.model_fields_set})


def _differences(pool: PoolPlan, new: PoolPlan) -> Iterator[tuple[str, object, object]]:
    if pool.machine.name.lower() != new.machine.name.lower():
        yield "machine", pool.machine.name, new.machine.name
    elif pool.settings.image is None and pool.image != new.image:
        yield "image", pool.image, new.image
