# A spot A100 for days of work. Its data outlives an eviction, and it stops when idle or after three days.
config:
  gcp:project: my-project
  lodger:cluster:
    cloud: gcp
    zone: us-central1-a
    auto_stop: {idle: 30m, after: 72h}
    ssh:
      public_key: stacks/files/example.pub
      allow_from: [203.0.113.0/24]
    pools:
      gpu:
        machine: a2-ultragpu-1g
        spot: true
        disk_gb: 100
        scratch: /scratch
        disks:
          data: {gb: 400, path: /data, tier: high}
