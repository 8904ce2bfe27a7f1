# Builds a project's ROCm wheels for each row of `rocmenv matrix`. Save it in the project's .github/workflows/, and set the
# repository variable ROCMENV_SOURCE to rocmenv's git+https:// URL.
name: ROCm wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  PAIRS: 6.4:2.9.0,10.1.0:2.13.0 # ROCm:torch
  PYTHONS: 3.11-3.13
  GPUS: gfx90a,gfx942,gfx1030,gfx1100,gfx1201
  GLIBC: "2.35" # the oldest that the wheels must load on
  ROCMENV_SOURCE: ${{ vars.ROCMENV_SOURCE }}

defaults:
  run:
    shell: bash

jobs:
  matrix:
    runs-on: ubuntu-22.04
    outputs:
      rows: ${{ steps.list.outputs.rows }}
    steps:
      - run: pipx install "$ROCMENV_SOURCE"
      - name: List the combinations
        id: list
        run: |
          rows=$(rocmenv matrix --pair "$PAIRS" --python "$PYTHONS" --gpu "$GPUS" --format github)
          echo "rows=$rows" >>"$GITHUB_OUTPUT"

  build:
    needs: matrix
    name: ROCm ${{ matrix.rocm }}, torch ${{ matrix.torch }}, Python ${{ matrix.python }}
    runs-on: ubuntu-22.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.rows) }}
    env:
      ROCM: ${{ matrix.rocm }}
      TORCH: ${{ matrix.torch }}
      PYTHON: ${{ matrix.python }}
    steps:
      - name: Make room
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift /opt/hostedtoolcache/CodeQL
          docker image prune --all --force
          df -h /
      - uses: actions/checkout@v5
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pipx install "$ROCMENV_SOURCE"
      - name: Install ROCm's compiler and headers
        if: matrix.layout == 'bundled'
        run: |
          curl -fsSL https://repo.radeon.com/rocm/rocm.gpg.key | sudo gpg --dearmor -o /usr/share/keyrings/rocm.gpg
          echo "deb [arch=amd64 signed-by=/usr/share/keyrings/rocm.gpg] https://repo.radeon.com/rocm/apt/$ROCM jammy main" |
            sudo tee /etc/apt/sources.list.d/rocm.list
          printf 'Package: *\nPin: release o=repo.radeon.com\nPin-Priority: 600\n' | sudo tee /etc/apt/preferences.d/rocm
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends hipcc hip-dev rocm-llvm rocm-device-libs libstdc++-12-dev
          sudo apt-get clean
          # torch brings the math libraries, so only their headers are unpacked.
          cd "$RUNNER_TEMP"
          apt-cache pkgnames | grep -xE '(hip(blas|blas-common|blaslt|cub|rand|solver|sparse)|roc(blas|prim|rand|thrust))-dev' |
            xargs apt-get download
          for package in ./*.deb; do sudo dpkg --extract "$package" /; done
      - name: Build
        run: |
          # To link against, torch needs the kernels of one GPU only.
          rocmenv setup pytorch --rocm "$ROCM" --torch "$TORCH" --python "$PYTHON" --gpu "${GPUS%%,*}" --no-verify
          rocmenv build . --env pytorch --gpu "$GPUS" --glibc "$GLIBC" --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: rocm${{ matrix.rocm }}-torch${{ matrix.torch }}-python${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error
