"""What Lodger knows of a machine and of a GPU, whichever the cloud."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lodger.spec.models import Cloud

#: Memory in GB of each GPU that either cloud sells or sold.
GPU_MEMORY_GB = {
    "K80": 12, "M60": 8, "P4": 8, "P40": 24, "P100": 16, "V100": 16, "V100-32GB": 32, "T4": 16, "L4": 24,
    "A10": 24, "A100": 40, "A100-80GB": 80, "H100": 80, "H100-MEGA": 80, "H200": 141, "B200": 180, "GB200": 186,
    "GB300": 279, "RTXPRO6000": 96, "MI25": 16, "MI300X": 192, "V710": 24,
}  # fmt: skip
AMD_GPUS = frozenset({"MI25", "MI300X", "V710"})
#: GPUs from before Turing, which NVIDIA's open kernel modules do not drive.
PRE_TURING_GPUS = frozenset({"K80", "M60", "P4", "P40", "P100", "V100", "V100-32GB"})
#: GPUs that neither cloud sells any more.
RETIRED_GPUS = frozenset({"K80", "P100"})
#: GPUs that only the open modules drive.
BLACKWELL_GPUS = frozenset({"B200", "GB200", "GB300", "RTXPRO6000"})


@dataclass(frozen=True)
class Gpu:
    name: str
    count: float
    #: Of a variant that has more than `GPU_MEMORY_GB` says of its model.
    memory_gb: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.name}:{self.count:.3g}"


@dataclass(frozen=True)
class Tpu:
    #: As `pools.NAME.tpu` has it, like v6e-16.
    name: str
    #: How the chips are wired, like 4x4.
    topology: str
    hosts: int
    chips_per_host: int

    def __str__(self) -> str:
        return f"TPU {self.name}"


@dataclass(frozen=True)
class Machine:
    name: str
    family: str
    #: None where the table lacks the machine and its name does not tell.
    cpus: float | None = None
    memory_gb: float | None = None
    gpu: Gpu | None = None
    #: True for every machine of a GPU family, also when `gpu` is not known.
    accelerator: bool = False
    arm: bool = False
    #: Whether Lodger may choose it. The others are used only when named.
    choosable: bool = False
    retired: bool = False
    #: Whether `gpu` is added to a machine that has none, so that the name does not tell it.
    gpu_is_attached: bool = False
    #: The TPU of which it is a host.
    tpu: Tpu | None = None
    #: Whether the cloud keeps it from new accounts.
    is_closed: bool = False


class Catalog(Protocol):
    """The machines of one cloud, as its `machines.py` gives them."""

    CLOUD: Cloud
    #: A machine's name, for messages.
    EXAMPLE: str

    def machines(self) -> Sequence[Machine]: ...
    def unlisted(self, name: str) -> Machine | None:
        """What the name tells of a machine that the table lacks; None if it is no machine's name."""

    def with_attached_gpus(self, machine: Machine, count: float) -> Iterable[Machine]:
        """The machine with that many GPUs of each model that can be attached to it."""

    def tpu_host(self, tpu: str | None, machine: str | None) -> Machine:
        """The host of `tpu`, or else of the TPU that `machine` is. A `ValueError` says why there is none."""
