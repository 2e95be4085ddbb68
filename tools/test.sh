#!/bin/sh
# Installs what the tests need, then runs the linters and the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."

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

if [ -n "$missing" ]; then
    root=""
    [ "$(id -u)" = 0 ] || root=sudo
    if command -v apt-get >/dev/null; then
        echo "Installing$missing"
        $root apt-get update -qq
        # shellcheck disable=SC2086
        $root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
    else
        echo "Tests that need these packages will be skipped:$missing"
    fi
fi

[ -d .venv ] || python3 -m venv .venv
PATH="$PWD/.venv/bin:$PATH"
pip install --quiet --editable ".[test]"
if command -v npm >/dev/null; then
    npm ci --silent --ignore-scripts --prefix tests/boards/rp2040
fi

ruff check .
ruff format --check .
mypy
lint-imports --no-cache
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TVM_NUM_THREADS=1 pytest -n auto --dist worksteal "$@"
