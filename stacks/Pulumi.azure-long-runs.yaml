# A spot A100 for days of work. Its data outlives an eviction, and it stops when idle and each evening.
config:
  lodger:cluster:
    cloud: azure
    region: westus
    azure:
      resource_group: my-rg
    # With it the node deallocates itself, once an administrator has run admin_commands.
    identity: {}
    auto_stop: {idle: 30m, at: "19:00", time_zone: Europe/Paris}
    ssh:
      public_key: stacks/files/example.pub
      allow_from: [203.0.113.0/24]
    pools:
      gpu:
        machine: Standard_NC24ads_A100_v4
        spot: true
        scratch: /scratch
        disks:
          data: {gb: 512, path: /data}
