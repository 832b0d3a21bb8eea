"""The image, driver, disk and placement that suit a pool's size."""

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

Driver = Literal["none", "image", "grid-extension", "cloud-init"]


@dataclass(frozen=True)
class Setup:
    image: str | Output[str]
    driver: Driver
    disk_type: str
    accelerated_networking: bool
    close_placement: bool


def grid_version(size: str) -> str | None:
    """Returns None where the extension's own default drives the GPU."""
    return "595.58.03" if "_RTXPRO" in traits(size).family else None


def default_image(machine: Machine, gpu_driver: str) -> str:
    facts = traits(machine.name)
    if not facts.generation_2:
        return UBUNTU_GENERATION_1
    if facts.arm:
        return HPC_GRACE if machine.accelerator else UBUNTU_ARM
    if not machine.accelerator:
        return HPC if facts.infiniband else UBUNTU
    if facts.needs_grid_driver:
        return UBUNTU_FOR_GRID
    if facts.amd_gpu:
        # The ROCm image is built for Instinct GPUs, which only the ND series has.
        return HPC_AMD if facts.series == "ND" else UBUNTU
    if gpu_driver in ("none", "install"):
        return UBUNTU
    if facts.pre_turing:
        return HPC_VOLTA if facts.family in ("NDrs_v2", "NCrs_v3") else UBUNTU
    return HPC


def is_plain_ubuntu(image: object) -> bool:
    return isinstance(image, str) and image.lower().startswith("canonical:")


def _driver(pool: PoolPlan) -> Driver:
    choice, facts = pool.settings.gpu_driver, traits(pool.machine.name)
    if not pool.machine.accelerator or choice == "none":
        return "none"
    is_missing = choice == "auto" and is_plain_ubuntu(pool.image)
    if is_missing and facts.amd_gpu:
        return "none"
    if is_missing or choice == "install":
        return "grid-extension" if facts.needs_grid_driver else "cloud-init"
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
        driver=_driver(pool),
        disk_type=disk_type(pool, settings.disk_tier),
        accelerated_networking=facts.accelerated_networking if fast is None else fast,
        close_placement=facts.infiniband and pool.count > 1 if close is None else close,
    )
