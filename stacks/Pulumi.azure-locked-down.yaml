# Someone else's subnet and identity, no public address and no security group.
config:
  lodger:sandbox_roles:
    - Virtual Machine Contributor@my-rg
    - Network Contributor@/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/network/providers/Microsoft.Network/virtualNetworks/corp/subnets/ml
    - Managed Identity Operator@identities
  lodger:cluster:
    cloud: azure
    region: westeurope
    zone: "1"
    tags: {team: ml, cost-center: "0123"}
    public_ips: none
    firewall: false
    azure:
      resource_group: my-rg
      subnet: network/corp/ml
      trusted_launch: true
    identity:
      existing: identities/trainer
    ssh:
      public_key: stacks/files/example.pub
      jump_host: me@bastion.example.com
    pools:
      cpu: {machine: Standard_D8s_v5, count: 2}
