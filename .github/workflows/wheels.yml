# Builds all three packages, even for the release of one, so that they are tested together.
name: wheels

on:
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sources:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
      - run: pipx install build==1.6.1
      - run: pyproject-build --sdist --outdir dist/mlx-sparse-kernels packages/mlx-sparse-kernels
      - run: pyproject-build --outdir dist/mlx-sparse packages/mlx-sparse
      - run: pyproject-build --outdir dist/mlx-lattice packages/mlx-lattice
      - uses: actions/upload-artifact@v7
        with:
          name: dist-sources
          path: dist

  kernels:
    needs: sources
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: dist-sources
          path: dist
      - run: pipx install cibuildwheel==4.4.0 && pipx install uv==0.13.15
      - run: cibuildwheel --output-dir built/mlx-sparse-kernels dist/mlx-sparse-kernels/*.tar.gz
      - name: Install and test the wheels
        run: |
          cp built/mlx-sparse-kernels/*.whl dist/mlx-sparse-kernels
          uv run --only-group package twine check --strict dist/*/*
          for python in 3.11 3.12 3.13; do
            uv run --python "$python" --only-group package \
              pytest tests-integration/installs -m "not compiles"
          done
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.system }}
          path: built
