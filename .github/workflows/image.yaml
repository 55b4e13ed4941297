name: image and laptops
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read
jobs:
  image:
    strategy:
      fail-fast: false
      matrix: {os: [ubuntu-latest, ubuntu-24.04-arm]}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: make image-test

  laptop:
    strategy:
      fail-fast: false
      matrix: {os: [macos-latest, windows-latest]}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run: {shell: bash}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: python -m pip install --constraint requirements.lock --editable '.[dev]'
      - run: lesionwise demo
      - run: python -m pytest -m "not slow" tests/imaging tests/sources/test_folder.py tests/test_store.py
