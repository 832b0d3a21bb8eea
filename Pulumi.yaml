name: lodger
description: CPU and GPU clusters for Azure and GCP accounts where you have few rights
runtime:
  name: python
  options:
    # Otherwise a uv.lock or poetry.lock in any folder above decides which Python runs the program.
    toolchain: pip
    virtualenv: .venv
stackConfigDir: stacks
options:
  # Otherwise destroy fails on a resource that the cloud or a person has already deleted.
  refresh: always
config:
  # Otherwise the provider lists regions at start-up, which takes one more permission.
  gcp:skipRegionValidation:
    value: true
