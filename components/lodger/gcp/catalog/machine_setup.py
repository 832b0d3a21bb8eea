"""The image, driver, disk and network card that suit a pool's machine."""

from dataclasses import dataclass
from typing import Literal

from lodger.gcp import ids
from lodger.gcp.catalog.machines import traits
from lodger.gcp.catalog.tpus import generation_of
from lodger.model.catalog import PRE_TURING_GPUS, Machine
from lodger.model.plan import PoolPlan
from lodger.settings.values import Output

UBUNTU_PROJECT = "ubuntu-os-cloud"
UBUNTU = f"projects/{UBUNTU_PROJECT}/global/images/family/ubuntu-2404-lts-{{arch}}"
#: It has NVIDIA's open kernel modules, which drive Turing and later GPUs. It is one image, not its family, which the
#: provider cannot match to its images.
UBUNTU_WITH_DRIVER = (
    "projects/ubuntu-os-accelerator-images/global/images/ubuntu-accelerator-2404-{arch}-with-nvidia-580-v20260522"
)

_DEEP_LEARNING_PROJECTS = ("deeplearning-platform-release", "ml-images")
#: Anyone may use the images in these projects.
PUBLIC_IMAGE_PROJECTS = (
    *_DEEP_LEARNING_PROJECTS, "ubuntu-os-cloud", "ubuntu-os-pro-cloud", "ubuntu-os-accelerator-images",
    "debian-cloud", "cos-cloud", "rocky-linux-cloud", "rocky-linux-accelerator-cloud", "rhel-cloud", "centos-cloud",
    "suse-cloud", "almalinux-cloud", "fedora-coreos-cloud", "cloud-hpc-image-public",
)  # fmt: skip

Driver = Literal["none", "image", "image-installer", "cloud-init"]


@dataclass(frozen=True)
class Setup:
    image: str | Output[str]
    driver: Driver
    disk_type: str
    gvnic: bool


def default_image(machine: Machine, gpu_driver: str) -> str:
    if generation := generation_of(machine.name):
        return generation.image
    has_old_gpu = machine.gpu is not None and machine.gpu.name in PRE_TURING_GPUS
    with_driver = machine.accelerator and not has_old_gpu and gpu_driver in ("auto", "signed")
    return (UBUNTU_WITH_DRIVER if with_driver else UBUNTU).format(arch="arm64" if machine.arm else "amd64")


def _driver(pool: PoolPlan) -> Driver:
    choice, image = pool.settings.gpu_driver, pool.image
    if not pool.machine.accelerator or choice == "none":
        return "none"
    publisher = ids.project_of(image) if isinstance(image, str) and ids.is_image_path(image) else None
    if choice != "signed" and publisher in _DEEP_LEARNING_PROJECTS:
        return "image-installer"
    if choice == "install" or (choice == "auto" and publisher == UBUNTU_PROJECT):
        return "cloud-init"
    return "image"


def setup_for(pool: PoolPlan) -> Setup:
    settings, image, facts = pool.settings, pool.image, traits(pool.machine.name)
    gvnic = settings.accelerated_networking
    if gvnic is None:
        # A user's image may lack the gVNIC driver, so it gets the card only where nothing else works.
        gvnic = facts.built_in_gpus and settings.image is None
    return Setup(
        image=ids.relative(image) if isinstance(image, str) else image,
        driver=_driver(pool),
        disk_type=facts.boot_disk(settings.disk_tier),
        gvnic=(gvnic or facts.modern) and not facts.metal,
    )
