"""GCP's machine types. One set of family traits drives GPUs, maintenance, disks and local SSDs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from lodger.catalog.machine import Gpu, Machine
from lodger.gcp.tpus import V5P, generation_of
from lodger.gcp.tpus import tpu_host as tpu_host
from lodger.spec.models import Cloud

CLOUD: Cloud = "gcp"
EXAMPLE = "n2-standard-8"

_N1 = (2, 4, 8, 16, 32, 64, 96)
_N2 = (2, 4, 8, 16, 32, 48, 64, 80, 96)
_N4 = (2, 4, 8, 16, 32, 48, 64, 80)
_E2 = (2, 4, 8, 16)
_C3 = (4, 8, 22, 44, 88, 176)
_C4 = (4, 8, 16, 24, 32, 48, 96, 144, 192, 288)

# Name prefix, vCPU counts, GB per vCPU. Earlier rows win a tie.
_CHOOSABLE = (
    ("n2-standard", (*_N2, 128), 4),
    ("n2-highmem", _N2, 8),
    ("n2-highcpu", _N2, 1),
    ("n2d-standard", (*_N2, 128, 224), 4),
    ("n2d-highmem", _N2, 8),
    ("n2d-highcpu", (*_N2, 128, 224), 1),
    ("e2-standard", (*_E2, 32), 4),
    ("e2-highmem", _E2, 8),
    ("e2-highcpu", (*_E2, 32), 1),
    ("n4-standard", _N4, 4),
    ("n4-highmem", _N4, 8),
    ("n4-highcpu", _N4, 2),
    ("c3-standard", _C3, 4),
    ("c3-highmem", _C3, 8),
    ("c3-highcpu", _C3, 2),
    ("t2d-standard", (1, 2, 4, 8, 16, 32, 48, 60), 4),
)
_BY_NAME_ONLY = (
    ("n1-standard", (1, *_N1), 3.75),
    ("n1-highmem", _N1, 6.5),
    ("n1-highcpu", _N1, 0.9),
    ("c2-standard", (4, 8, 16, 30, 60), 4),
    ("c2d-standard", (2, 4, 8, 16, 32, 56, 112), 4),
    ("c3d-standard", (4, 8, 16, 30, 60, 90, 180, 360), 4),
    ("c4-standard", _C4, 3.75),
    ("c4-highmem", _C4, 7.75),
    ("c4a-standard", (1, 2, 4, 8, 16, 32, 48, 64, 72), 4),
    ("t2a-standard", (1, 2, 4, 8, 16, 32, 48), 4),
    ("h3-standard", (88,), 4),
)

# Name, vCPUs, memory in GB, GPU, GPU count.
_BUILT_IN_GPUS = (
    *((f"g2-standard-{cpus}", cpus, cpus * 4, "L4", 1) for cpus in (4, 8, 12, 16, 32)),
    *((f"g2-standard-{12 * n}", 12 * n, 48 * n, "L4", n) for n in (2, 4, 8)),
    ("g4-standard-6", 6, 22, "RTXPRO6000", 1 / 8),
    *((f"g4-standard-{n * 48:g}", n * 48, 180 * n, "RTXPRO6000", n) for n in (1 / 4, 1 / 2, 1, 2, 4, 8)),
    *((f"a2-highgpu-{n}g", 12 * n, 85 * n, "A100", n) for n in (1, 2, 4, 8)),
    ("a2-megagpu-16g", 96, 1360, "A100", 16),
    *((f"a2-ultragpu-{n}g", 12 * n, 170 * n, "A100-80GB", n) for n in (1, 2, 4, 8)),
    *((f"a3-highgpu-{n}g", 26 * n, 234 * n, "H100", n) for n in (1, 2, 4, 8)),
    ("a3-edgegpu-8g", 208, 1872, "H100", 8),
    ("a3-megagpu-8g", 208, 1872, "H100-MEGA", 8),
    ("a3-ultragpu-8g", 224, 2952, "H200", 8),
    ("a4-highgpu-8g", 224, 3968, "B200", 8),
    ("a4x-highgpu-4g", 140, 884, "GB200", 4),
    ("a4x-maxgpu-4g-metal", 144, 960, "GB300", 4),
)

#: GPUs that attach to N1 machines: for each count, the most vCPUs that it allows.
ATTACHED_GPUS = {
    "T4": {1: 48, 2: 48, 4: 96},
    "V100": {1: 12, 2: 24, 4: 48, 8: 96},
    "P4": {1: 24, 2: 48, 4: 96},
}

_TYPE_NAME = re.compile(r"(?:(?P<series>[a-z]+)(?P<generation>\d)(?P<variant>[a-z]*)|custom)(-[a-z0-9]+)+")
_CUSTOM = re.compile(r"custom-(\d+)-(\d+)")
_TIERS = {
    "low": "pd-standard",
    "medium": "pd-balanced",
    "high": "pd-ssd",
    "ultra": "pd-ssd",
    "best": "pd-ssd",
}


@dataclass(frozen=True)
class Traits:
    family: str
    built_in_gpus: bool
    arm: bool
    #: Third generation or later: NVMe disks, and no VirtIO network card.
    modern: bool
    hyperdisk_only: bool
    local_ssd: bool
    live_migration: bool
    compact_placement: bool
    #: Bare metal, whose network card is IDPF.
    metal: bool
    #: Not sold on demand, and reserved in blocks that take the provisioning model RESERVATION_BOUND.
    reservation_bound: bool

    def boot_disk(self, tier: str) -> str:
        if self.hyperdisk_only:
            return "hyperdisk-balanced"
        no_standard = self.modern or self.family == "g2"
        if (tier == "low" and no_standard) or self.family in ("h3", "ct5p"):
            return "pd-balanced"
        return _TIERS[tier]


def accelerator_type(gpu: str) -> str:
    """The API's name for a GPU that attaches to an N1 machine."""
    return f"nvidia-tesla-{gpu.lower()}"


def gpu_of_type(type_: str) -> str:
    """The reverse of `accelerator_type`. After a refresh, the type is a link."""
    return type_.rpartition("nvidia-tesla-")[2].upper()


@cache
def traits(name: str) -> Traits:
    parts = _TYPE_NAME.fullmatch(name)
    assert parts, f"{name} was not checked by unlisted"
    series, generation, variant = (
        parts["series"] or "n",
        int(parts["generation"] or 1),
        parts["variant"] or "",
    )
    family = f"{series}{generation}{variant}"
    built_in_gpus = series in ("a", "g") and generation > 1
    arm, metal = variant == "a" or family == "a4x", "-metal" in name
    tpu = generation_of(name)
    is_newest_gpu = (series == "a" and generation >= 4) or name.startswith("a3-ultragpu")
    return Traits(
        family=family,
        built_in_gpus=built_in_gpus,
        arm=arm,
        modern=generation >= 3 or family == "t2a",
        hyperdisk_only=(generation >= 4 and tpu is not V5P) or is_newest_gpu or metal,
        local_ssd=not name.endswith("-nolssd")
        and (name.startswith("a2-ultragpu") or (series in ("a", "z") and generation >= 3) or "lssd" in name),
        live_migration=not (built_in_gpus or tpu or series in ("h", "x", "z") or family == "t2a" or metal),
        compact_placement=built_in_gpus
        or family in ("n2", "n2d")
        or (series in ("c", "h", "m") and not arm)
        or (series == "z" and (metal or generation >= 4)),
        metal=metal,
        reservation_bound=is_newest_gpu,
    )


def _machine(name: str, cpus: float | None, memory_gb: float | None, *, choosable: bool = False) -> Machine:
    facts = traits(name)
    return Machine(name, facts.family, cpus, memory_gb, None, facts.built_in_gpus, facts.arm, choosable)


def _attach(machine: Machine, gpu: Gpu) -> Machine | None:
    """The N1 machine with this GPU attached; None if GCP does not sell the pair."""
    most_cpus = next((most for count, most in ATTACHED_GPUS.get(gpu.name, {}).items() if count == gpu.count), 0)
    if machine.family != "n1" or not most_cpus or (machine.cpus or 0) > most_cpus:
        return None
    return replace(machine, gpu=gpu, accelerator=True, choosable=True, gpu_is_attached=True)


def with_attached_gpus(machine: Machine, count: float) -> Iterator[Machine]:
    return filter(None, (_attach(machine, Gpu(model, count)) for model in ATTACHED_GPUS))


def _table() -> Iterator[Machine]:
    plain = [
        _machine(f"{prefix}-{cpus}", cpus, round(cpus * per_cpu, 2), choosable=rows is _CHOOSABLE)
        for rows in (_CHOOSABLE, _BY_NAME_ONLY)
        for prefix, counts, per_cpu in rows
        for cpus in counts
    ]
    yield from plain
    for name, cpus, memory_gb, gpu, count in _BUILT_IN_GPUS:
        yield replace(_machine(name, cpus, memory_gb, choosable=True), gpu=Gpu(gpu, count))
    for gpu, counts in ATTACHED_GPUS.items():
        for count in counts:
            yield from filter(None, (_attach(machine, Gpu(gpu, count)) for machine in plain))


@cache
def machines() -> tuple[Machine, ...]:
    return tuple(_table())


def unlisted(name: str) -> Machine | None:
    name = name.lower()
    if not _TYPE_NAME.fullmatch(name):
        return None
    custom = _CUSTOM.search(name)
    return _machine(name, int(custom[1]), int(custom[2]) / 1024) if custom else _machine(name, None, None)
