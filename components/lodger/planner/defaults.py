"""Chooses what the settings leave open: each pool's machine, image, boot disk and eviction policy.

A pool that exists keeps what its state records, so neither an upgrade nor a new price table replaces a node.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lodger.errors import Topic
from lodger.model import clouds
from lodger.model.catalog import Machine, Offer
from lodger.model.clouds import Catalog
from lodger.model.machine_choice import NoMachineError, is_known_to_fit, machine_for, machine_if_any
from lodger.model.migrations import spelled_as_deployed
from lodger.model.plan import ExistingCluster, Plan, PoolKind, PoolPlan, cost_of_replacing
from lodger.settings.findings import Findings
from lodger.settings.models import Cloud, ClusterSpec, Pool


def availability_of(cloud: Cloud, machine: Machine, region: str) -> Offer:
    """The list of zones is newer than what the prices tell of where a machine is sold."""
    found, selling = clouds.catalog(cloud).offer(machine, region), clouds.catalog(cloud).zones_selling(machine, region)
    # It knows CPU machines only by family, and a zone may lack the largest of one.
    if selling is None or (selling and not machine.accelerator):
        return found
    return replace(found, is_sold=bool(selling))


def _lacks(cloud: Cloud, machine: Machine, region: str, zone: str | None) -> bool:
    """Tells whether the zone is known not to sell the machine."""
    catalog = clouds.catalog(cloud)
    selling = catalog.zones_selling(machine, region)
    return selling is not None and zone in catalog.zones(region) and zone not in selling


def unsold_pools(plan: Plan, zone: str | None) -> list[PoolPlan]:
    return [pool for pool in plan.pools if pool.count and _lacks(plan.cloud, pool.machine, plan.region, zone)]


def best_zones(plan: Plan) -> list[str]:
    """Returns the region's zones that lack the fewest machines. A CPU machine is easier to change than a GPU."""

    def lacking(zone: str) -> tuple[int, int]:
        machines = [pool.machine for pool in unsold_pools(plan, zone)]
        return sum(bool(each.accelerator or each.tpu) for each in machines), len(machines)

    by_zone = {zone: lacking(zone) for zone in clouds.catalog(plan.cloud).zones(plan.region)}
    return [zone for zone, lacked in by_zone.items() if lacked == min(by_zone.values())]


@dataclass(frozen=True)
class Defaults:
    spec: ClusterSpec
    cloud: Cloud
    region: str
    existing: ExistingCluster = field(default_factory=ExistingCluster)

    @property
    def catalog(self) -> Catalog:
        return clouds.catalog(self.cloud)

    @property
    def zone(self) -> str | None:
        """Returns None while the zone is free to follow the machines."""
        kept = self.existing.zone
        return self.spec.zone or (kept if kept and self.catalog.region_of(kept) == self.region else None)

    def cheapest_machine(self, pool: Pool) -> Machine:
        """Raises `NoMachineError`."""

        def offer(machine: Machine) -> Offer:
            found = availability_of(self.cloud, machine, self.region)
            is_lacking = _lacks(self.cloud, machine, self.region, self.zone)
            return replace(found, is_sold=False) if is_lacking else found

        def suits(machine: Machine) -> bool:
            is_queued = self.catalog.pool_kind(self.spec, machine) is not PoolKind.VMS
            return self.catalog.suits(machine, pool, is_queued)

        return machine_for(self.catalog, pool, self.spec.allowed_machines, offer, suits)

    def pool(self, name: str, settings: Pool) -> PoolPlan:
        """Raises `NoMachineError`."""
        old = self.existing.pools.get(name)
        # In another place its nodes are new ones.
        if old is None or (old.region, old.zone) != (self.region, self.zone):
            return self._new_pool(name, settings, self.cheapest_machine(settings))
        had = machine_if_any(self.catalog, Pool(machine=old.machine, gpus=old.gpus or ()))
        fits = had and settings.machine is None and is_known_to_fit(had, settings, self.spec.allowed_machines)
        machine = had if had and fits else self.cheapest_machine(settings)
        pool = self._new_pool(name, settings, spelled_as_deployed(machine, settings.machine, old))
        kept = {"disk_gb": old.disk_gb, "on_eviction": settings.spot and pool.can_stop and old.on_eviction}
        pool = replace(pool, settings=_filled(pool.settings, {key: value for key, value in kept.items() if value}))
        if old.image and had and self._keeps_image(pool, old.image, had):
            pool = replace(pool, image=old.image)
        return replace(pool, boot_data=old.boot_data)

    def complete(self, plan: Plan, findings: Findings) -> Plan:
        """Adds what depends on all of the pools together: the zone and the sizes of the boot disks."""
        if self.zone:
            plan = replace(plan, zone=self.zone)
        elif plan.zone and (zones := best_zones(plan)) and plan.zone not in zones:
            findings.note(("zone",), f"is {zones[0]}, because {plan.zone} does not sell the cluster's machines.")
            plan = replace(plan, zone=zones[0])
        return replace(plan, pools=self.catalog.with_boot_disks(plan.pools, findings))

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
                words = "stays {}, as deployed. A new pool would get {}."
                if pool.machine.name.lower() != new.machine.name.lower():
                    findings.note(pool.path("machine"), words.format(pool.machine.name, new.machine.name))
                elif pool.settings.image is None and pool.image != new.image:
                    findings.note(pool.path("image"), words.format(pool.image, new.image))

    def _new_pool(self, name: str, settings: Pool, machine: Machine) -> PoolPlan:
        catalog = self.catalog
        image = catalog.default_image(machine, settings.gpu_driver) if settings.image is None else settings.image
        pool = PoolPlan(name, settings, machine, catalog.pool_kind(self.spec, machine), image)
        if settings.spot and not pool.can_stop:
            return replace(pool, settings=_filled(settings, {"on_eviction": "delete"}))
        return pool

    def _keeps_image(self, pool: PoolPlan, image: str, had: Machine) -> bool:
        """An image goes if it is the user's own and no longer named, or if an edit has made it unfit."""
        catalog, driver = self.catalog, pool.settings.gpu_driver
        if pool.settings.image is not None or (line := catalog.image_line(image)) is None:
            return False
        default = catalog.default_image(pool.machine, driver)
        has_same_gpu = (had.gpu and had.gpu.name) == (pool.machine.gpu and pool.machine.gpu.name)
        suits_driver = driver == "auto" or line == catalog.image_line(default)
        return has_same_gpu and catalog.default_image(had, driver) == default and suits_driver


def left_open(plan: Plan) -> list[str]:
    """Returns the keys for which a deployed cluster may have other values than a new one."""
    pools = plan.spec.pools.values()
    keys = [key for key in ("machine", "image", "disk_gb") if any(key not in pool.model_fields_set for pool in pools)]
    if any(pool.spot and "on_eviction" not in pool.model_fields_set for pool in pools):
        keys.append("on_eviction")
    return [*keys, "zone"] if plan.zone != plan.spec.zone else keys


def _filled(settings: Pool, values: dict[str, Any]) -> Pool:
    return settings.model_copy(update={key: values[key] for key in values.keys() - settings.model_fields_set})
