name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
    inputs:
      pytest-options:
        type: string
        default: ""

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests build earlier commits, and open what those stored
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run ${PYTEST_OPTIONS:+"$PYTEST_OPTIONS"}
        env:
          PYTEST_OPTIONS: ${{ inputs.pytest-options }}
          # Ubuntu's own Chromium is a snap, and the runner comes with Chrome.
          RWKV_WEB_CHROMIUM: google-chrome

  # These two jobs have not run yet, so expect to adjust them.
  native:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: pip install -e ".[test]"
      # Without CI set, a test skips if the runner lacks a program that it needs.
      - run: env -u CI pytest -n 2 --ignore tests/browser --ignore tests/packaging
        shell: bash
