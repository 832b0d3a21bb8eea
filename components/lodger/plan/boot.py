"""The boot data for the GPU driver. A change to it reaches new nodes alone."""

from lodger.plan.model import Plan, PoolPlan
from lodger.spec.findings import Findings

#: Has cloud-init install Ubuntu's build of NVIDIA's closed driver. 580 is the last branch for Pascal and Volta.
#: ubuntu-drivers picks modules for the archive's newest kernel, so an image that lags behind builds its own.
INSTALL_NVIDIA_DRIVER = """\
#cloud-config
package_update: true
packages:
  - nvidia-utils-580-server
drivers:
  nvidia:
    license-accepted: true
    version: "580-server"
runcmd:
  - export DEBIAN_FRONTEND=noninteractive
  - modprobe nvidia || apt-get install --yes "linux-headers-$(uname -r)" nvidia-dkms-580-server
  - modprobe nvidia
"""


def check_driver_source(plan: Plan, pool: PoolPlan, driver: str, findings: Findings) -> None:
    """`driver` is the cloud's word for where it comes from: none, image, or a way to download it."""
    if driver not in ("none", "image") and plan.egress == "none" and plan.has_private_nodes(pool):
        findings.error(("egress",), f"is none, but pool {pool.name} downloads its GPU driver. Use nat or route.")
    if driver == "image" and pool.settings.image is not None and pool.settings.gpu_driver == "auto":
        findings.note(pool.path("image"), "is trusted to bring a GPU driver. If not, set gpu_driver: install.")
