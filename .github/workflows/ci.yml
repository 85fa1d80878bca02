name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # scripts/check-api compares with an earlier commit.
          fetch-depth: 0
      # Its rustdoc JSON is the one that scripts/check-api reads.
      - run: rustup toolchain install 1.95.0 --profile default && rustup default 1.95.0
      - uses: mamba-org/setup-micromamba@v2
      # The tests run Bulkhead from a new folder each time, which no AppArmor profile could name.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') && '--full' || '' }}
