name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # pip cannot install from a shallow clone.
      - uses: actions/setup-python@v5
        with:
          python-version: |  # The last one is the default.
            3.13
            3.11
      - run: bash .ci/run
