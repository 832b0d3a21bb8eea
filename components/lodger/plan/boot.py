"""Boot data. It is frozen, and holds nothing that changes with the cluster: new data replaces the node."""

#: Has cloud-init install Ubuntu's build of NVIDIA's closed driver. 580 is the last branch for Pascal and Volta.
INSTALL_NVIDIA_DRIVER = """\
#cloud-config
package_update: true
packages:
  - nvidia-utils-580-server
drivers:
  nvidia:
    license-accepted: true
    version: "580-server"
"""
