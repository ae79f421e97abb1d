name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  archive:
    strategy:
      matrix:
        include:
          # An older Ubuntu, so that the command line runs on more systems.
          - { runner: ubuntu-22.04, architecture: x86_64 }
          - { runner: ubuntu-22.04-arm, architecture: arm64 }
          - { runner: macos-15, architecture: arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.11" }
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: pip install cargo-lambda
      - run: make dist ARCHITECTURE=${{ matrix.architecture }}
      - if: runner.os == 'Linux'
        run: scripts/check-glibc.sh dist/functions/*/bootstrap
      - name: Check that the tag is the version
        run: ls "dist/drover-${GITHUB_REF_NAME#v}"-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/drover-*.tar.gz

  publish:
    needs: archive
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: { merge-multiple: true }
      - run: sha256sum -- *.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
