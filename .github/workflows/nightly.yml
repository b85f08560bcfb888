name: Nightly leak check

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      update-baseline:
        description: Make this run's figures the baseline
        type: boolean
        default: false

permissions:
  contents: read

concurrency: nightly

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      LEAKREPRO_NIGHTLY: nightly
      PIP_NO_CACHE_DIR: "1" # torch and OneFlow together nearly fill a runner's disk
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10" # the last that OneFlow supports
      - name: Install
        run: |
          scripts/setup dev
          scripts/setup-oneflow
      - name: Fetch the baseline and the history
        uses: actions/cache/restore@v4
        with:
          path: |
            nightly/baseline.json
            nightly/history
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-
      - name: Check every case and its twin
        id: check
        env:
          UPDATE: ${{ inputs.update-baseline && '--update-baseline' || '' }}
        run: scripts/nightly --strict --timeout 10m ${UPDATE:+"$UPDATE"}
      - name: Keep the baseline and the history
        if: ${{ !cancelled() && steps.check.outcome != 'skipped' }}
        uses: actions/cache/save@v4
        with:
          path: |
            nightly/baseline.json
            nightly/history
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Publish the outcomes, the chart and each failure's bundle
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: nightly-${{ github.run_attempt }}
          path: |
            nightly/junit.xml
            nightly/baseline.json
            nightly/history/history.html
            nightly/runs/*/*.zip
          retention-days: 30
