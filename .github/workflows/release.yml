# Builds and tests what a release holds, each on its own system. For a tag, it drafts a release with those files.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
      # The usual folder's path on macOS is too long for a socket.
      PYTEST_ADDOPTS: ${{ contains(matrix.target, 'apple') && '--basetemp=/tmp/pytest' || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build the wheel and the archive
        run: |
          pip install --requirement .ci/requirements.txt
          .ci/package "$TARGET"
      - name: Test the wheel
        run: |
          pip install --requirement tests/platforms/requirements.txt "dist/$TARGET"/*.whl
          pytest tests/platforms
      - name: Test the archive
        run: |
          archive=$(find "dist/$TARGET" -name '*.zip' -o -name '*.tar.gz')
          python -c 'import shutil, sys; shutil.unpack_archive(sys.argv[1], "unpacked")' "$archive"
          PROXY_BINARY=$(python -c 'import pathlib; print(next(pathlib.Path.cwd().glob("unpacked/*/politeproxy*")))')
          export PROXY_BINARY
          pytest tests/platforms/test_daemon.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/${{ matrix.target }}
          if-no-files-found: error

  image:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      PROXY_IMAGE: politeproxy:${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build the image
        run: docker build --tag "$PROXY_IMAGE" .
      - name: Test the image
        run: |
          pip install pytest --requirement tests/deploy/requirements.txt
          pytest tests/deploy/test_image.py
      - name: Save the image
        run: docker save "$PROXY_IMAGE" | gzip >politeproxy-image-${{ matrix.architecture }}.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: politeproxy-image-*.tar.gz
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          if ! ls politeproxy-"${GITHUB_REF_NAME#v}"-*.whl; then
            echo "The tag $GITHUB_REF_NAME is not the version in Cargo.toml." >&2
            exit 1
          fi
          sha256sum politeproxy-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes 'See CHANGELOG.md.' politeproxy-* SHA256SUMS
