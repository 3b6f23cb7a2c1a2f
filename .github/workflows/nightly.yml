# The whole matrix: every back end, version, container and browser, and the lowest dependencies.
name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  full:
    uses: ./.github/workflows/checks.yml
    with:
      pytest-options: --full
