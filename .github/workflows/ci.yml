name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # pip cannot install from a shallow clone.
      - uses: actions/setup-python@v7
        with:
          python-version: |  # The last one is the default.
            3.13
            3.14
            3.15
      - run: bash .ci/run
