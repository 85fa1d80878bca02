name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - name: Check that the tag names the version
        run: grep -x "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.machine }}
          path: target/dist

  # A job of its own, so that no crate's build script runs where the token can write.
  attach:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: built
      - name: Gather the files of both processors under one list of checksums
        run: |
          mkdir assets
          for folder in built/*; do
            (cd "$folder" && sha256sum --check SHA256SUMS && rm SHA256SUMS)
            cp "$folder"/* assets/
          done
          cd assets
          sha256sum -- *.tar.gz *.deb *.tar *.tgz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" assets/* --verify-tag --notes-file docs/upgrading.md
        env:
          GH_TOKEN: ${{ github.token }}
