config:
  lodger:cluster:
    unique_id: bcf32676
    cloud: gcp
    region: us-central1
    zone: us-central1-a
    public_ips: head
    ssh:
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
      allow_from:
        - "203.0.113.0/24"
    pools:
      head:
        cpus: 4
        disk_gb: 300
        machine: n2-standard-4
      near:
        machine: c2-standard-8
        close_placement: true
      flex:
        gpus: H100:8
        count: 2
        machine: a3-highgpu-8g
    identity:
      assign_roles: true
      grants:
        - role: roles/storage.objectViewer
    gcp:
      project: my-project
      flex_start:
        run_duration: "12h"
