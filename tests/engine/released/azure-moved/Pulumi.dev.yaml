config:
  lodger:cluster:
    azure:
      resource_group: my-rg
      subnet: network/corp-eastus/ml
    cloud: azure
    fallbacks:
      - azure:
          subnet: network/corp-eastus/ml
        region: eastus
    head: head
    pools:
      gpu:
        disks:
          data:
            gb: 100
            keep: true
            path: /data
        gpus: T4
        spot: true
      head:
        count: 2
    ports:
      - 8265
    region: eastus
    ssh:
      allow_from:
        - "203.0.113.0/24"
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
    unique_id: "5c1d7e42"
    first_choice:  # lodger launch moved this stack. This is what you wrote; null marks a key that it added.
      azure:
        subnet: network/corp-westus/ml
      region: westus
