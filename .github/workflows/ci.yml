name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    # Ubuntu's Chromium is a snap, which the browser tests cannot drive, so the tests run on Debian.
    container:
      image: rust:1.95-bookworm
      # An init process reaps the trainers that the tests orphan on purpose.
      options: --init
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install what the README asks for
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends python3-pip
          rustup component add rustfmt clippy
      - run: .ci/run

  audit:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked cargo-deny@0.19.0
      - run: scripts/audit
