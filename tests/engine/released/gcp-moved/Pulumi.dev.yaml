config:
  lodger:cluster:
    cloud: gcp
    fallbacks:
      - gcp:
          subnet: projects/host/regions/us-east4/subnetworks/ml
        zone: us-east4-c
    gcp:
      project: my-project
      subnet: projects/host/regions/us-east4/subnetworks/ml
    head: head
    pools:
      gpu:
        disks:
          data:
            gb: 100
            keep: true
            path: /data
        gpus: L4
      head: {}
      spot:
        gpus: T4
        spot: true
    ssh:
      allow_from:
        - "203.0.113.0/24"
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
    unique_id: "0b93f6a8"
    zone: us-east4-c
    first_choice:  # lodger launch moved this stack. This is what you wrote; null marks a key that it added.
      gcp:
        subnet: projects/host/regions/us-central1/subnetworks/ml
      zone: us-central1-a
