#!/bin/sh
# SPDX-License-Identifier: MIT
# Looks after one release of a model on a Linux board. It runs in the release's folder, which is
# ROOT/releases/ID, and ROOT/current links to the release in use.
#
#   install ID   checks a fresh copy, builds its runner if it came without, and names it ID
#   activate     makes this release the current one, and drops all but the one before
#   serve UART [ARGUMENT...]   leaves the runner serving a UART; "" means the one served so far
#   discard      drops this release, unless it is in use
set -eu
root=$(cd ../.. && pwd -P)
release=releases/$(basename "$(pwd -P)")

fail() {
    echo "$*" >&2
    exit 1
}

install() {
    sha256sum -c SHA256SUMS >/dev/null || fail "The copy is damaged. Flash again."
    if [ ! -e firmware/firmware ]; then
        command -v make >/dev/null || fail "make is missing. Install build-essential there."
        without_cuda=
        [ ! -e cpu-only ] || without_cuda=NVCC=
        PATH=$PATH:/usr/local/cuda/bin make --silent -C firmware $without_cuda >&2
    fi
    status=0
    firmware/firmware --help >/dev/null || status=$?
    [ $status -ne 126 ] || fail "The runner is not for this system, which is $(uname -sm)." \
        "Check --board, and that the board runs a 64-bit Linux."
    [ $status -eq 0 ] || exit 1
    sync
    rm -rf "$root/releases/$1" # there is one only if it is damaged
    mv "$root/$release" "$root/releases/$1"
}

in_use() {
    [ "$1" = "$(readlink "$root/current")" ] || [ "$1" = "$(readlink "$root/previous")" ]
}

activate() {
    cp edgellm-*.service "$root"
    cd "$root"
    if [ "$(readlink current)" != "$release" ]; then
        [ ! -L current ] || ln -sfn "$(readlink current)" previous
        ln -sfn "$release" next
        mv -fT next current # one rename, so there is always a whole release
        sync
    fi
    for other in releases/*; do
        in_use "$other" || rm -rf "$other"
    done
    find releases -maxdepth 1 -name '.partial.*' -mmin +720 -exec rm -rf {} +
}

# Process numbers are used again, so the noted one must still run one of our releases.
is_serving() {
    case $(readlink "/proc/$pid/exe") in
    "$root"/releases/*) return 0 ;;
    *) return 1 ;;
    esac
}

serve() {
    uart=$1
    shift
    if [ -f "$root/serving" ] && read -r pid served <"$root/serving" && is_serving; then
        uart=${uart:-$served}
        kill "$pid"
        for _ in $(seq 100); do
            is_serving || break
            sleep 0.1
        done
    fi
    [ -n "$uart" ] || return 0
    : >"$root/runner.log"
    setsid firmware/firmware weights.bin --uart "$uart" "$@" </dev/null >>"$root/runner.log" 2>&1 &
    echo "$! $uart" >"$root/serving"
    until grep -q '^Serving on' "$root/runner.log"; do
        kill -0 $! 2>/dev/null || fail "$(cat "$root/runner.log")"
        sleep 0.1
    done
    echo "serving $uart"
}

discard() {
    in_use "$release" || rm -rf "${root:?}/$release"
}

"$@"
