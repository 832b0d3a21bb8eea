config:
  lodger:cluster:
    unique_id: afe5e1f7
    cloud: azure
    region: westus
    tags:
      team: ml
    public_ips: head
    ssh:
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
      allow_from:
        - "203.0.113.0/24"
    pools:
      head:
        cpus: 8
        machine: Standard_D8s_v5
      gpu:
        gpus: A10
        spot: true
        machine: Standard_NV36ads_A10_v5
