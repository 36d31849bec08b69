name: Newest vLLM release

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install -e '.[check]'
      - name: Do the patches still fit?
        run: vllm-compat check --vllm latest
      - name: Does version_matrix.yaml track it?
        if: ${{ !cancelled() }}
        run: |
          vllm-compat matrix --update
          git diff --exit-code version_matrix.yaml
