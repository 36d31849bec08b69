name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  without-vllm:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: scripts/test lint check fast static pythons

  beside-vllm-ascend:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Make room for a 9 GB environment
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: scripts/test ascend

  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      releases: ${{ steps.read.outputs.releases }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install .
      - id: read
        name: Read version_matrix.yaml
        shell: bash
        run: |
          releases=$(vllm-compat matrix --tier installed --json | jq -c '[.releases[] | {vllm, tier}]')
          echo "releases=$releases" >> "$GITHUB_OUTPUT"

  release:
    name: vLLM ${{ matrix.vllm }} (${{ matrix.tier }})
    needs: plan
    if: needs.plan.outputs.releases != '[]'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.releases) }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Make room for a 9 GB environment
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: scripts/matrix "$RELEASE"
        env:
          RELEASE: ${{ matrix.vllm }}
