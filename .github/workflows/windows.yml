# The tests that need no Linux, on real Windows: junctions, files in use and long paths are as users have them.
name: Windows

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: windows-latest
    timeout-minutes: 30
    env:
      ROCMENV_TEST_WINE: native
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m venv .venv
      - run: .venv\Scripts\python -m pip install -e ".[dev]"
      - name: Run the portable tests
        run: >-
          .venv\Scripts\python -m pytest -m "not slow"
          tests/windows/test_system.py tests/windows/test_wine.py tests/windows/test_environments.py
