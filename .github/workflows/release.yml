name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binary:
    strategy:
      matrix:
        include:
          # The oldest runners, so that the binaries need no new glibc.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: keyleash-${{ github.ref_name }}-${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked --package keyleash
      - name: Try the binary
        run: |
          test "$(target/release/keyleash --version)" = "keyleash ${GITHUB_REF_NAME#v}"
          target/release/keyleash demo
      - name: Pack it with its man pages and completions
        run: |
          mkdir -p "$NAME/completions"
          cp target/release/keyleash LICENSE README.md "$NAME"
          "$NAME/keyleash" man --out "$NAME/man1"
          "$NAME/keyleash" completions bash > "$NAME/completions/keyleash.bash"
          "$NAME/keyleash" completions zsh > "$NAME/completions/_keyleash"
          "$NAME/keyleash" completions fish > "$NAME/completions/keyleash.fish"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ env.NAME }}.tar.gz
          if-no-files-found: error

  sdks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --wheel --outdir dist sdk/python
      - run: npm ci
      - run: npm pack ./sdk/typescript --pack-destination dist
      - uses: actions/upload-artifact@v4
        with:
          name: sdks
          path: dist/*
          if-no-files-found: error

  release:
    needs: [binary, sdks]
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum -- keyleash-* > SHA256SUMS
      - uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes keyleash-* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
