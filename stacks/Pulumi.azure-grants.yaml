# The nodes get an identity. A Contributor may not give it a role, so that is left in admin_commands.
config:
  lodger:cluster:
    cloud: azure
    region: westus
    azure:
      resource_group: my-rg
    identity:
      grants:
        - role: Storage Blob Data Reader
          scope: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/data/providers/Microsoft.Storage/storageAccounts/datasets
    ssh:
      public_key: stacks/files/example.pub
      allow_from: [203.0.113.0/24]
    pools:
      cpu: {machine: Standard_D4s_v5}
