name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - run: sudo apt-get update && sudo apt-get install -y clang-19 libopenblas0-pthread
      - run: .ci/run

  slow:
    strategy:
      fail-fast: false
      matrix:
        session: [pythons-3.11, pythons-3.12, pythons-3.13, lowest, installs]
        include:
          - session: sanitize
            tools: clang-19 libclang-rt-19-dev libopenblas0-pthread
          - session: cross
            tools: g++-aarch64-linux-gnu qemu-user
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          # uv cannot install from the git URL of a shallow clone.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.11
            3.12
            3.13
      - if: matrix.tools
        run: sudo apt-get update && sudo apt-get install -y ${{ matrix.tools }}
      - run: pipx install uv==0.13.15
      - run: uv run nox --error-on-missing-interpreters -s ${{ matrix.session }}

  workflows:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
      - run: go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

  macos:
    strategy:
      fail-fast: false
      matrix:
        # The system picks the version of the Metal language.
        system: [macos-15, macos-26]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      # The image's own Python may be newer than any that we test.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pipx install uv==0.13.15
      - name: Require a GPU, so that the tests cannot pass without one
        run: uv run python -c "import mlx.core as mx; assert mx.metal.is_available()"
      - name: Check every kernel on both devices
        run: uv run python -m mlx_sparse_kernels.doctor
      - name: Test on the GPU
        if: ${{ !cancelled() }}
        run: uv run nox -s kernels sparse lattice integration package
      - name: Test on the CPU
        if: ${{ !cancelled() }}
        run: uv run nox -s kernels -- --cpu
