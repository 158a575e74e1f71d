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
  test:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test, e2e-kind]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade test runs the released commit
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache@v4
        with:
          path: ~/.cache/fleetqueue
          key: programs-${{ matrix.target }}-${{ hashFiles('controller/fleetqueue/sandbox/tools.py', 'e2e/providers/programs.py') }}
      - name: Allow the file watches of three clusters
        if: matrix.target == 'e2e-kind'
        run: sudo sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=512
      - run: make ${{ matrix.target }}
        env:
          PYTEST_DEBUG_TEMPROOT: ${{ runner.temp }}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs-${{ matrix.target }}
          path: ${{ runner.temp }}/pytest-of-*/**/logs/
