config:
  lodger:cluster:
    cloud: azure
    head: head
    pools:
      a100:
        machine: Standard_ND96amsr_v4
      head: {}
      spot:
        gpus: A10
        spot: true
      store:
        cpus: "8+"
        disks:
          data:
            gb: 100
            path: /data
          logs:
            gb: 10
            keep: false
            path: /logs
    public_ips: head
    region: eastus
    ssh:
      allow_from:
        - "203.0.113.0/24"
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
