# Previews every stack against the sandbox. It needs no secret and no cloud account.
name: preview

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  preview:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make preview
