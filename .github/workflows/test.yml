name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      # tools/test.sh names Debian 12's packages.
      image: python:3.11-bookworm
      # The tests need orphans reaped, and `setarch -R`, which Docker's default profile refuses.
      options: --init --security-opt seccomp=unconfined
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install nvcc, which looks for its libraries in lib64
        run: |
          pip install --target /opt/cuda "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.3.0"
          ln -s lib /opt/cuda/nvidia/cu13/lib64
          echo /opt/cuda/nvidia/cu13/bin >>"$GITHUB_PATH"
      - run: python3 tools/fetch_data.py
      - run: .ci/run
