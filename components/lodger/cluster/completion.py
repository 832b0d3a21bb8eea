"""Completes an override, so that it does not contradict what it leaves alone: a zone's region, a GPU's machine."""

from collections.abc import Mapping
from typing import Any

from lodger import clouds
from lodger.catalog.choose import NoMachineError, machine_for
from lodger.catalog.machine import Machine
from lodger.catalog.request import GpuRequest
from lodger.cluster.defaults import Defaults
from lodger.spec.findings import Findings
from lodger.spec.layers import merge, overlay, value_at
from lodger.spec.models import SIZE_KEYS, Cloud, ClusterSpec, Pool
from lodger.spec.validate import readable


def completed(base: Mapping[str, Any], override: Mapping[str, Any], findings: Findings) -> list[dict[str, Any]]:
    """One override for each place that `override` stands for. A bad value stays, for `resolve` to report."""
    old, new = readable(base), readable(merge(base, override))
    if new.cloud is None:
        return [dict(override)]
    region, locations = _locations(old, new, new.cloud, override)
    sizes = {}
    for name in new.pools:
        given = value_at(override, ("pools", name)) or {}
        if not isinstance(given, Mapping):
            continue
        if name in old.pools and old.cloud == new.cloud and not given.keys() & SIZE_KEYS:
            continue
        had = _machine(old.cloud, old.pools[name]) if old.cloud and name in old.pools else None
        pool = new.pools[name]
        if given.get("tpu") is not None:
            sizes[name] = _contradicted(new.cloud, pool, given, "tpu")
            continue
        if given.get("machine") is None:
            sizes[name] = _refitted(new, region, pool, given, had)
            continue
        sizes[name] = _contradicted(new.cloud, pool, given, "machine")
        machine = _machine(new.cloud, pool.model_copy(update={"gpus": ()} if "gpus" in sizes[name] else sizes[name]))
        key, chip = ("tpu", "TPU") if had and had.tpu else ("gpus", "GPU")
        keeps_chips = had and (had.accelerator or had.tpu) and key not in given
        if keeps_chips and machine and not (machine.accelerator or machine.tpu):
            findings.error(
                ("pools", name, "machine"),
                f"{machine.name} has no {chip}, and the pool has. Give {key} beside it, or {key}: null for a CPU pool.",
            )
    sized = overlay(override, {"pools": sizes} if sizes else {})
    return [overlay(sized, location) for location in locations]


def _locations(
    old: ClusterSpec, new: ClusterSpec, cloud: Cloud, override: Mapping[str, Any]
) -> tuple[str, list[dict[str, Any]]]:
    rules = clouds.rules(cloud)
    implied = rules.region_of(new.zone) if new.zone and override.get("zone") is not None else None
    if implied and override.get("region") is None:
        return implied, [{"region": implied} if new.region else {}]
    spec = new if new.region else old
    region = rules.location(spec.model_copy(update={"zone": None}) if spec.region else spec, Findings([]))[0]
    if override.get("zone") is not None or not override.keys() & {"region", "zone"}:
        return region, [{}]
    # Where a zone's name holds its region, a node needs a zone. Elsewhere the cloud looks in the whole region.
    zones = [zone for zone in rules.zones(region) if rules.region_of(zone)]
    return region, [{"zone": zone} for zone in zones] or [{"zone": None}]


def _machine(cloud: Cloud, pool: Pool) -> Machine | None:
    try:
        return machine_for(clouds.machines(cloud), pool)
    except NoMachineError:
        return None


def _refitted(
    spec: ClusterSpec, region: str, pool: Pool, given: Mapping[str, Any], had: Machine | None
) -> dict[str, Any]:
    """The pinned machine while it fits, and otherwise the cheapest that does."""
    assert spec.cloud
    size: dict[str, Any] = {"tpu": None} if pool.tpu and given.get("gpus") else {}
    pool = pool.model_copy(update=size)
    if pool.tpu:
        return {}
    machine = _machine(spec.cloud, pool) if pool.machine else None
    if machine is None or (machine.accelerator and "gpus" in given and not pool.gpus):
        if had and had.gpu and not pool.gpus and "gpus" not in given:
            size["gpus"] = str(had.gpu)
            pool = pool.model_copy(update={"gpus": (size["gpus"],)})
        # The override may stand for every zone of the region.
        anywhere = spec.model_copy(update={"zone": None})
        try:
            machine = Defaults(anywhere, spec.cloud, region).cheapest_machine(pool.model_copy(update={"machine": None}))
        except NoMachineError:
            return {**size, "machine": None}
        size["machine"] = machine.name
    # A machine's name does not tell which GPU was attached.
    if machine.gpu_is_attached and [str(GpuRequest.parse(each)) for each in pool.gpus] != [str(machine.gpu)]:
        size["gpus"] = str(machine.gpu)
    return size


def _contradicted(cloud: Cloud, pool: Pool, given: Mapping[str, Any], decider: str) -> dict[str, None]:
    """Nulls for the pool's other size keys that its new machine or TPU does not meet."""
    alone = Pool().model_copy(update={decider: getattr(pool, decider)})
    kept = [key for key in SIZE_KEYS if key not in given and getattr(pool, key)]
    return {key: None for key in kept if not _machine(cloud, alone.model_copy(update={key: getattr(pool, key)}))}
