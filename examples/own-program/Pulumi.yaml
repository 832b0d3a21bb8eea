name: training
description: A storage account, and a cluster that may read and write it
runtime:
  name: python
  options:
    # Otherwise a uv.lock or poetry.lock in any folder above decides which Python runs the program.
    toolchain: pip
    virtualenv: .venv
options:
  # Otherwise destroy fails on a resource that the cloud or a person has already deleted.
  refresh: always
