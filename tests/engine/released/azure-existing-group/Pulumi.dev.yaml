config:
  lodger:cluster:
    unique_id: "9d54e7bd"
    cloud: azure
    region: eastus2
    ssh:
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
      allow_from:
        - "203.0.113.0/24"
    pools:
      gpu:
        gpus: H100:8
        count: 2
        machine: Standard_ND96isr_H100_v5
    identity:
      assign_roles: true
      grants:
        - role: Reader
    azure:
      resource_group: my-rg
