"""The default size of the boot disks, which count towards a quota that is small in many projects."""

from collections.abc import Sequence
from dataclasses import replace

from lodger.gcp.machines import traits
from lodger.gcp.quota_metrics import disk_metric
from lodger.plan.model import PoolPlan
from lodger.spec.findings import Findings

_SSD = "SSD_TOTAL_GB"
#: What many projects may have in one region.
_COMMON_SSD_GB = 500
#: Less would leave little room beside CUDA and a container image.
_LEAST_BOOT_GB = 100


def with_boot_disks(pools: Sequence[PoolPlan], findings: Findings) -> tuple[PoolPlan, ...]:
    """Shrinks the default boot disks, where that is enough to fit the common quota."""
    total, free = sum(map(_ssd_gb, pools)), list(filter(_may_shrink, pools))
    if total <= _COMMON_SSD_GB or not free:
        return tuple(pools)
    others = total - sum(pool.count * pool.settings.disk_gb for pool in free)
    each = (_COMMON_SSD_GB - others) // sum(pool.count for pool in free) // 10 * 10
    if each < _LEAST_BOOT_GB:
        return tuple(pools)
    reason = f"with the default the cluster takes {total} GB of {_SSD}, and many projects have {_COMMON_SSD_GB}"
    shrunk = {pool.name: replace(pool, settings=pool.settings.model_copy(update={"disk_gb": each})) for pool in free}
    for pool in free:
        findings.note(pool.path("disk_gb"), f"is {each}, because {reason}.")
    return tuple(shrunk.get(pool.name, pool) for pool in pools)


def _may_shrink(pool: PoolPlan) -> bool:
    settings = pool.settings
    # An image of the user's own may need all of the default.
    has_defaults = settings.image is None and "disk_gb" not in settings.model_fields_set
    return pool.count > 0 and has_defaults and _is_ssd(pool, settings.disk_tier)


def _is_ssd(pool: PoolPlan, tier: str) -> bool:
    return disk_metric(traits(pool.machine.name).boot_disk(tier)) == _SSD


def _ssd_gb(pool: PoolPlan) -> int:
    settings = pool.settings
    disks = [(settings.disk_tier, settings.disk_gb), *((each.tier, each.gb) for each in settings.disks.values())]
    return pool.count * sum(gb for tier, gb in disks if _is_ssd(pool, tier))
