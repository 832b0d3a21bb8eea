# A CPU head and spot GPU workers, in a resource group that comes and goes with the stack.
# Only the head has a public address: the workers are reached through it, and go out through NAT.
config:
  lodger:cluster:
    cloud: azure
    region: westus
    tags: {team: ml}
    public_ips: head
    ports: [8265, "9000-9010"]
    ssh:
      public_key: stacks/files/example.pub
      allow_from: [203.0.113.0/24]
    pools:
      head: {machine: Standard_D8s_v5}
      gpu: {machine: Standard_NV36ads_A10_v5, count: 2, spot: true, disk_gb: 512}
