"""The TPUs that Compute Engine sells: their names, hosts, topologies, images and zones."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import isqrt, log, prod

from lodger.model.catalog import Machine, Tpu

#: This says why another tool's runtime version has no effect.
NO_RUNTIME_VERSION = (
    "runtime versions belong to the Cloud TPU API. Nodes get Google's Ubuntu image for their TPU, or the pool's image."
)
_IMAGES = "projects/ubuntu-os-accelerator-images/global/images/"
_SLICE_CHIPS_PER_HOST = 4
_CUBE_EDGE = 4
_MAX_CHIPS = 9216


@dataclass(frozen=True)
class Generation:
    name: str
    #: This has the machine type, vCPUs and memory in GB of a host with each number of chips.
    hosts: Mapping[int, tuple[str, int, int]]
    #: The number in a name counts this much for each chip.
    units_per_chip: int
    #: Those with three dimensions go on in cubes of 4x4x4.
    topologies: tuple[str, ...]
    #: This is one image and not its family, which the provider cannot match to its images.
    image: str
    zones: tuple[str, ...]
    #: The prices are in US dollars for a chip and an hour on demand, in the regions for which they are known.
    prices: Mapping[str, float]

    @property
    def has_cubes(self) -> bool:
        return self.topologies[0].count("x") == 2

    def topology_of(self, chips: int) -> str | None:
        listed = next((each for each in self.topologies if _chips(each) == chips), None)
        cubes, rest = divmod(chips, _CUBE_EDGE**3)
        if listed or rest or not self.has_cubes or not 0 < chips <= _MAX_CHIPS:
            return listed
        return "x".join(str(_CUBE_EDGE * edge) for edge in min(_boxes(cubes), key=sum))

    def has_topology(self, topology: str) -> bool:
        edges = list(map(int, topology.split("x")))
        is_of_cubes = len(edges) == 3 and edges == sorted(edges) and not any(edge % _CUBE_EDGE for edge in edges)
        return topology in self.topologies or (self.has_cubes and is_of_cubes and 0 < prod(edges) <= _MAX_CHIPS)

    def name_of(self, chips: int) -> str:
        return f"{self.name}-{chips * self.units_per_chip}"

    def nearest(self, chips: float) -> str:
        sizes = [*map(_chips, self.topologies), *(range(64, _MAX_CHIPS + 1, 64) if self.has_cubes else ())]
        return self.name_of(min(sizes, key=lambda size: abs(log(size / max(chips, 1)))))


_UP_TO_A_CUBE = ("2x2x1", "2x2x2", "2x2x4", "2x4x4")
_V5_AND_V6_IMAGE = f"{_IMAGES}ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e-v20261016"
V5P = Generation(
    "v5p",
    hosts={4: ("ct5p-hightpu-4t", 208, 448)},
    units_per_chip=2,
    topologies=_UP_TO_A_CUBE,
    image=_V5_AND_V6_IMAGE,
    zones=("europe-west4-b", "us-central1-a", "us-east5-a"),
    prices={"us-east5": 4.20},
)
V6E = Generation(
    "v6e",
    hosts={1: ("ct6e-standard-1t", 44, 176), 4: ("ct6e-standard-4t", 180, 720), 8: ("ct6e-standard-8t", 360, 1440)},
    units_per_chip=1,
    topologies=("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16"),
    image=_V5_AND_V6_IMAGE,
    zones=(
        *("asia-northeast1-b", "europe-west4-a", "southamerica-west1-a", "us-central1-b", "us-east1-d"),
        *("us-east5-a", "us-east5-b", "us-south1-ai1b"),
    ),
    prices={"us-east1": 2.70, "asia-northeast1": 3.24},
)
TPU7X = Generation(
    "tpu7x",
    hosts={4: ("tpu7x-standard-4t", 224, 960)},
    units_per_chip=2,
    topologies=_UP_TO_A_CUBE,
    image=f"{_IMAGES}ubuntu-accel-2404-amd64-tpu-tpu7x-v20260716",
    zones=("us-central1-c", "us-central1-ai1a"),
    prices={"us-central1": 12.00},
)
GENERATIONS = (V5P, V6E, TPU7X)

_HOSTS = {host[0]: (generation, chips) for generation in GENERATIONS for chips, host in generation.hosts.items()}
_SPELLINGS = {"v5p": V5P, "v6e": V6E, "7x": TPU7X, "v7x": TPU7X, "v7": TPU7X}
#: Only the Cloud TPU API has these. The number in a name counts this much for each chip.
_OLDER = {"v2": 2, "v3": 2, "v4": 2, "v5e": 1, "v5litepod": 1, "v5lite": 1}
_NAME = re.compile(
    r"(?:tpu[-_ ]?)?(?P<generation>v?\d[a-z]*)[-_ ](?P<size>\d{1,5}(?:x\d{1,3}){0,2})(?: ?: ?(?P<n>\d+))?"
)
_OLDER_MACHINE = re.compile(r"ct[345]l?p?-\w+-(\d)t")


def _chips(topology: str) -> int:
    return prod(map(int, topology.split("x")))


def _boxes(volume: int) -> Iterator[tuple[int, int, int]]:
    for first in range(1, isqrt(volume) + 1):
        for second in range(first, isqrt(volume // first) + 1):
            if volume % (first * second) == 0:
                yield first, second, volume // (first * second)


def generation_of(machine: str) -> Generation | None:
    return _HOSTS.get(machine.lower(), (None, None))[0]


def chips_of(machine: str) -> int | None:
    """Returns None for a machine type that is no TPU's."""
    return _HOSTS.get(machine.lower(), (None, None))[1]


def tpu_host(tpu: str | None, machine: str | None) -> Machine:
    """Returns the host of a TPU, which is `machine` if that can be. Without `tpu`, `machine` is one whole TPU."""
    generation, topology = _of_machine(machine or "") if tpu is None else _of_name(tpu)
    chips = _chips(topology)
    is_slice = chips not in generation.hosts or chips_of(machine or "") == _SLICE_CHIPS_PER_HOST < chips
    per_host = _SLICE_CHIPS_PER_HOST if is_slice else chips
    name = generation.name_of(chips) if generation.topology_of(chips) == topology else f"{generation.name}-{topology}"
    host, cpus, memory_gb = generation.hosts[per_host]
    return Machine(host, host.partition("-")[0], cpus, memory_gb, tpu=Tpu(name, topology, chips // per_host, per_host))


def _of_machine(machine: str) -> tuple[Generation, str]:
    if generation := generation_of(machine):
        return generation, generation.topology_of(chips_of(machine) or 0) or ""
    if older := _OLDER_MACHINE.fullmatch(machine.lower()):
        raise ValueError(_too_old(machine, int(older[1])))
    raise ValueError(f"'{machine}' is not the machine type of a TPU. Remove it, and set the pool's tpu, like v6e-8.")


def _of_name(written: str) -> tuple[Generation, str]:
    parts = _NAME.fullmatch(written.strip().lower())
    if parts and parts["generation"] in _OLDER:
        size = parts["size"]
        raise ValueError(_too_old(written, _chips(size) / (1 if "x" in size else _OLDER[parts["generation"]])))
    if not parts or parts["generation"] not in _SPELLINGS:
        raise ValueError(f"'{written}' is not a TPU that Lodger knows. Write it like v6e-8, v5p-16 or tpu7x-8.")
    if parts["n"] not in (None, "1"):
        raise ValueError(f"'{written}' holds a count. The name tells the size, and the pool's count how many.")
    generation, size = _SPELLINGS[parts["generation"]], parts["size"]
    chips = _chips(size) / (1 if "x" in size else generation.units_per_chip)
    topology = size if "x" in size else generation.topology_of(int(chips)) if chips.is_integer() else None
    if topology is None or not generation.has_topology(topology):
        raise ValueError(f"GCP does not sell {written}. The nearest size is {generation.nearest(chips)}.")
    return generation, topology


def _too_old(written: str, chips: float) -> str:
    return (
        f"{written} is of a generation that only the Cloud TPU API offers, and Lodger uses Compute Engine. "
        f"The nearest TPU that works is {V6E.nearest(chips)}, or else {V5P.nearest(chips)}."
    )
