# One A100 for a Contributor on a single resource group. The group is read and never written.
config:
  lodger:cluster:
    cloud: azure
    region: westus
    azure:
      resource_group: my-rg
    ssh:
      public_key: stacks/files/example.pub
      allow_from: [203.0.113.0/24]
    pools:
      gpu: {machine: Standard_NC24ads_A100_v4}
