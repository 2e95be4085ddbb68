#!/bin/sh
# Installs what the tests need, then runs the linters and the tests. Arguments go to pytest.
# With --quick, it installs only Python packages, and runs a sample of the tests.
set -eu
cd "$(dirname "$0")/.."

quick=""
for argument; do
    [ "$argument" != --quick ] || quick=1
done

# One line each: a program that the tests use, and the Debian packages that provide it. Packages that
# would start a service on a developer's machine are installed only in CI.
missing=""
while read -r program packages; do
    [ -z "$program" ] || command -v "$program" >/dev/null || missing="$missing $packages"
done <<LIST
cc build-essential
c++ build-essential
make make
cmake cmake
chromium chromium
qemu-system-arm qemu-system-arm
qemu-aarch64 qemu-user
llvm-mca llvm
aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
ssh openssh-client
${CI:+/usr/sbin/sshd openssh-server}
${CI:+systemd-analyze systemd}
arm-none-eabi-gcc gcc-arm-none-eabi libnewlib-arm-none-eabi
gdb-multiarch gdb-multiarch
openocd openocd
arduino-builder arduino-builder
npm npm
LIST

# shellcheck disable=SC2086
missing=$(printf '%s\n' $missing | sort -u | xargs)
root=""
[ "$(id -u)" = 0 ] || root=sudo

# The packages' sizes are `du -h` of a new install, with Python 3.11 on x86-64 Linux.
announce() {
    echo "This installs what is not there yet:"
    echo "- Python packages, into .venv: 1.1 GB"
    [ -z "$quick" ] || return 0
    echo "- PyTorch, transformers and pyOCD, into .venv: 1.1 GB more with PyTorch's CPU build."
    echo "  On Linux, pip's default is the CUDA build, which takes several GB (see CONTRIBUTING.md)."
    echo "- The npm package rp2040js, into tests/boards/rp2040: 2 MB"
    echo "- Models that the tests fetch, into the Hugging Face cache: 280 MB"
    if [ -n "$missing" ] && command -v apt-get >/dev/null; then
        echo "- System packages, with ${root:+sudo }apt-get: $missing"
        # --print-uris needs no root and changes nothing.
        # shellcheck disable=SC2086
        LC_ALL=C apt-get install --print-uris -y --no-install-recommends $missing 2>/dev/null |
            sed -nE 's/^(Need to get|After this operation)/  \1/p' | grep . ||
            echo "  apt cannot tell their size before \`apt-get update\`, or does not know them all."
    fi
    echo "tools/test.sh --quick needs only the first of these."
}

agreed() {
    [ -z "${CI:-}" ] && [ -t 0 ] || return 0
    printf 'Install the system packages%s? [y/N] ' "${root:+ with sudo}" >&2
    read -r answer || return 1
    case $answer in
    [yY] | [yY][eE][sS]) return 0 ;;
    *) return 1 ;;
    esac
}

install_system_packages() {
    # shellcheck disable=SC2086
    command -v apt-get >/dev/null && agreed && $root apt-get update -qq &&
        $root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
}

if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && [ ! -x .venv/bin/pip ]; then
    echo "edgellm needs Python 3.11 or later as python3, or in a .venv that you make." >&2
    exit 1
fi

announce
if [ -z "$quick" ] && [ -n "$missing" ] && ! install_system_packages; then
    if [ -n "${CI:-}" ]; then
        echo "CI needs these packages, which could not be installed: $missing" >&2
        exit 1
    fi
    echo "Tests that need these packages will be skipped: $missing"
fi

[ -x .venv/bin/pip ] || python3 -m venv .venv
PATH="$PWD/.venv/bin:$PATH"
pip install --quiet --no-deps --require-hashes --requirement requirements/quick.txt
pip install --quiet --no-deps --no-build-isolation --editable .
if [ -z "$quick" ]; then
    pip install --quiet --no-deps --require-hashes --requirement requirements/full.txt
    pip install --quiet --constraint requirements/torch.txt torch
    if command -v npm >/dev/null; then
        npm ci --silent --ignore-scripts --prefix tests/boards/rp2040
    fi
fi

ruff check .
ruff format --check .
mypy
lint-imports --no-cache
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TVM_NUM_THREADS=1 pytest -n auto --dist worksteal "$@"
