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
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y clang-19
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        # The system picks the version of the Metal language.
        system: [macos-15, macos-26]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: pipx install uv==0.13.15
      - name: Require a GPU, so that the tests cannot pass without one
        run: uv run python -c "import mlx.core as mx; assert mx.metal.is_available()"
      - name: Check every kernel on both devices
        run: uv run python -m mlx_sparse_kernels
      - name: Test on the GPU
        if: ${{ !cancelled() }}
        run: uv run nox -s kernels sparse lattice integration
      - name: Test on the CPU
        if: ${{ !cancelled() }}
        run: uv run nox -s kernels -- --cpu
