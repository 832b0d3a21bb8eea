"""Chooses what the settings leave open: each pool's machine, image, boot disk and eviction policy, and the zone.

A pool that exists keeps what its state records, so neither an upgrade nor a new price table replaces a node.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lodger import clouds
from lodger.catalog.choose import NoMachineError, is_known_to_fit, machine_for
from lodger.catalog.machine import Machine
from lodger.catalog.prices import Offer
from lodger.cluster import availability
from lodger.plan.existing import ExistingCluster, ExistingPool
from lodger.plan.migrations import spelled_as_deployed
from lodger.plan.model import Plan, PoolKind, PoolPlan, cost_of_replacing
from lodger.spec.findings import Findings
from lodger.spec.models import Cloud, ClusterSpec, Pool


@dataclass(frozen=True)
class Defaults:
    spec: ClusterSpec
    cloud: Cloud
    region: str
    existing: ExistingCluster = field(default_factory=ExistingCluster)

    @property
    def zone(self) -> str | None:
        """None while it is free to follow the machines."""
        kept = self.existing.zone
        return self.spec.zone or (kept if kept and clouds.rules(self.cloud).region_of(kept) == self.region else None)

    def cheapest_machine(self, pool: Pool) -> Machine:
        """Raises `NoMachineError`."""

        def offer(machine: Machine) -> Offer:
            found = availability.offer(self.cloud, machine, self.region)
            is_lacking = availability.lacks(self.cloud, machine, self.region, self.zone)
            return replace(found, is_sold=False) if is_lacking else found

        def suits(machine: Machine) -> bool:
            is_queued = clouds.rules(self.cloud).pool_kind(self.spec, machine) is not PoolKind.VMS
            return clouds.prices(self.cloud).suits(machine, pool, is_queued)

        return machine_for(clouds.machines(self.cloud), pool, self.spec.allowed_machines, offer, suits)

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
        """`plan` with what depends on all of its pools."""
        if self.zone:
            plan = replace(plan, zone=self.zone)
        elif plan.zone and (zones := availability.best_zones(plan)) and plan.zone not in zones:
            findings.note(("zone",), f"is {zones[0]}, because {plan.zone} does not sell the cluster's machines.")
            plan = replace(plan, zone=zones[0])
        return replace(plan, pools=clouds.rules(self.cloud).with_boot_disks(plan.pools, findings))

    def report_kept(self, plan: Plan, findings: Findings) -> None:
        """Says where an existing pool differs from a new one."""
        for pool in (pool for pool in plan.pools if pool.name in self.existing.pools):
            given = self.spec.pools[pool.name]
            if pool.settings.on_eviction != given.on_eviction and pool.can_stop:
                findings.warn_of_existing(
                    pool.path("on_eviction"),
                    "an eviction deletes this pool's nodes and their boot disks, as it did when they were made. "
                    f"To stop them instead, set it to stop. {cost_of_replacing(pool)}",
                )
            with suppress(NoMachineError):
                new = self._new_pool(pool.name, given, self.cheapest_machine(given))
                for key, kept, default in _differences(pool, new):
                    findings.note(pool.path(key), f"stays {kept}, as deployed. A new pool would get {default}.")

    def _new_pool(self, name: str, settings: Pool, machine: Machine) -> PoolPlan:
        rules = clouds.rules(self.cloud)
        image = rules.default_image(machine, settings.gpu_driver) if settings.image is None else settings.image
        pool = PoolPlan(name, settings, machine, rules.pool_kind(self.spec, machine), image)
        if settings.spot and not pool.can_stop:
            return replace(pool, settings=_filled(settings, {"on_eviction": "delete"}))
        return pool

    def _machine_of(self, old: ExistingPool) -> Machine | None:
        try:
            return machine_for(clouds.machines(self.cloud), Pool(machine=old.machine, gpus=old.gpus or ()))
        except NoMachineError:
            return None

    def _keeps_image(self, pool: PoolPlan, image: str, had: Machine) -> bool:
        """Not an image of the user's own that the settings no longer name, nor one that an edit has made unfit."""
        rules, driver = clouds.rules(self.cloud), pool.settings.gpu_driver
        if pool.settings.image is not None or (line := rules.image_line(image)) is None:
            return False
        default = rules.default_image(pool.machine, driver)
        has_same_gpu = (had.gpu and had.gpu.name) == (pool.machine.gpu and pool.machine.gpu.name)
        suits_driver = driver == "auto" or line == rules.image_line(default)
        return has_same_gpu and rules.default_image(had, driver) == default and suits_driver


def left_open(plan: Plan) -> list[str]:
    """The keys for which a deployed cluster may have other values than a new one."""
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
