name: publish

on:
  push:
    tags: ["mlx-sparse-kernels-v*", "mlx-sparse-v*", "mlx-lattice-v*"]

permissions:
  contents: read

jobs:
  tag:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      package: ${{ steps.read.outputs.package }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - name: Require a commit of main
        run: git merge-base --is-ancestor HEAD origin/main
      - id: read
        name: Require the package's own version
        run: |
          package=${GITHUB_REF_NAME%-v*}
          grep -Fx "version = \"${GITHUB_REF_NAME##*-v}\"" "packages/$package/pyproject.toml"
          echo "package=$package" >> "$GITHUB_OUTPUT"

  wheels:
    needs: tag
    uses: ./.github/workflows/wheels.yml

  upload:
    needs: [tag, wheels]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: dist/${{ needs.tag.outputs.package }}
