config:
  lodger:cluster:
    cloud: gcp
    gcp:
      flex_start:
        run_duration: "12h"
      project: my-project
    head: head
    pools:
      flex:
        count: 2
        gpus: H100:8
      head: {}
      spot:
        cpus: 4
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
    region: us-central1
    ssh:
      allow_from:
        - "203.0.113.0/24"
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
