"""Boot data. It is frozen, and holds nothing that changes with the cluster: new data replaces the node."""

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
