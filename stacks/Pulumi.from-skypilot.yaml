# A SkyPilot task as it is, with what it leaves open. Contributor on my-rg is enough.
config:
  lodger:from: [stacks/files/train.sky.yaml]
  lodger:cluster:
    ssh:
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE
      allow_from: [203.0.113.0/24]
