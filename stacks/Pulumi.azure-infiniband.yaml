# Two H100 nodes on one InfiniBand fabric, by someone who may assign roles.
config:
  lodger:sandbox_roles: [Contributor@my-rg, Role Based Access Control Administrator@data]
  lodger:cluster:
    cloud: azure
    region: eastus2
    azure:
      resource_group: my-rg
    identity:
      assign_roles: true
      grants:
        - {role: Storage Blob Data Contributor, scope: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/data}
    ssh:
      public_key: stacks/files/example.pub
      allow_from: [203.0.113.0/24]
    pools:
      gpu: {machine: Standard_ND96isr_H100_v5, count: 2, disk_gb: 1024}
