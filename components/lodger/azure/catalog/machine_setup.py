"""The image, driver, disk and placement that suit a pool's size."""

import re
from dataclasses import dataclass
from typing import Literal

from lodger.azure.catalog.machines import traits
from lodger.model.catalog import Machine
from lodger.model.plan import PoolPlan
from lodger.settings.values import Output

UBUNTU = "Canonical:ubuntu-24_04-lts:server:latest"
UBUNTU_ARM = "Canonical:ubuntu-24_04-lts:server-arm64:latest"
UBUNTU_GENERATION_1 = "Canonical:ubuntu-24_04-lts:server-gen1:latest"
#: This is the newest Ubuntu that the GRID extension has long supported.
UBUNTU_FOR_GRID = "Canonical:0001-com-ubuntu-server-jammy:22_04-lts-gen2:latest"
#: The HPC images have the InfiniBand drivers and Fabric Manager. Only the -v100 ones drive a V100.
HPC = "microsoft-dsvm:ubuntu-hpc:2404:latest"
HPC_VOLTA = "microsoft-dsvm:ubuntu-hpc:2404-v100:latest"
HPC_AMD = "microsoft-dsvm:ubuntu-hpc:2404-rocm:latest"
HPC_GRACE = "microsoft-dsvm:ubuntu-hpc:2404-gb:latest"

_FIRST_A100 = re.compile(r"ND[a-z]+_v4")

Driver = Literal["none", "image", "grid-extension", "cloud-init"]


@dataclass(frozen=True)
class Setup:
    image: str | Output[str]
    driver: Driver
    disk_type: str
    accelerated_networking: bool
    close_placement: bool


def needs_grid_driver(size: str) -> bool:
    family = traits(size).family
    return "_A10_" in family or "_RTXPRO" in family


def is_amd_gpu(size: str) -> bool:
    family = traits(size).family
    return any(gpu in family for gpu in ("_MI3", "_V710", "_V620")) or family == "NVas_v4"


def is_pre_turing(size: str) -> bool:
    # Later GPU families carry the GPU in their name, apart from the first A100 ones.
    family = traits(size).family
    return family.count("_") < 2 and not _FIRST_A100.fullmatch(family) and not is_amd_gpu(size)


def grid_version(size: str) -> str | None:
    """Returns None where the extension's own default drives the GPU."""
    return "595.58.03" if "_RTXPRO" in traits(size).family else None


def default_image(machine: Machine, gpu_driver: str) -> str:
    size, facts = machine.name, traits(machine.name)
    if not facts.generation_2:
        return UBUNTU_GENERATION_1
    if facts.arm:
        return HPC_GRACE if machine.accelerator else UBUNTU_ARM
    if not machine.accelerator:
        return HPC if facts.infiniband else UBUNTU
    if needs_grid_driver(size):
        return UBUNTU_FOR_GRID
    if is_amd_gpu(size):
        # The ROCm image is built for Instinct GPUs, which only the ND series has.
        return HPC_AMD if facts.series == "ND" else UBUNTU
    if gpu_driver in ("none", "install"):
        return UBUNTU
    if is_pre_turing(size):
        return HPC_VOLTA if facts.family in ("NDrs_v2", "NCrs_v3") else UBUNTU
    return HPC


def image_line(image: str) -> str | None:
    return next((line for line in ("canonical:", "microsoft-dsvm:ubuntu-hpc:") if image.lower().startswith(line)), None)


def _driver(pool: PoolPlan, image: str | Output[str]) -> Driver:
    choice = pool.settings.gpu_driver
    if not pool.machine.accelerator or choice == "none":
        return "none"
    is_plain_ubuntu = isinstance(image, str) and image.lower().startswith("canonical:")
    if choice == "auto" and is_plain_ubuntu and is_amd_gpu(pool.machine.name):
        return "none"
    if choice == "install" or (choice == "auto" and is_plain_ubuntu):
        return "grid-extension" if needs_grid_driver(pool.machine.name) else "cloud-init"
    return "image"


def disk_type(pool: PoolPlan, tier: str) -> str:
    if tier == "low":
        return "Standard_LRS"
    return "Premium_LRS" if traits(pool.machine.name).premium_disks else "StandardSSD_LRS"


def setup_for(pool: PoolPlan) -> Setup:
    settings, facts = pool.settings, traits(pool.machine.name)
    fast, close = settings.accelerated_networking, settings.close_placement
    return Setup(
        image=pool.image,
        driver=_driver(pool, pool.image),
        disk_type=disk_type(pool, settings.disk_tier),
        accelerated_networking=facts.accelerated_networking if fast is None else fast,
        close_placement=facts.infiniband and pool.count > 1 if close is None else close,
    )


def lacks_nvcc(pool: PoolPlan) -> bool:
    """The HPC images have CUDA's toolkit, and Canonical's do not."""
    return isinstance(pool.image, str) and pool.image.lower().startswith("canonical:")
