#!/bin/sh
# SPDX-License-Identifier: MIT
# Looks after the HTTP server of one model on a Linux board. Like release.sh, it runs in a
# release's folder. It needs Python only once `install` has been asked for.
#
#   install ARGUMENT...   takes the wheel from standard input, and keeps `edgellm serve`'s arguments
#   key                   takes the API key from standard input
#   restart               serves this release, if a server has been installed
#   run                   is the server
set -eu
root=$(cd ../.. && pwd -P)
unit=edgellm-$(basename "$root")-server.service
python=$root/python/bin/python
log=$root/server.log

fail() {
    echo "$*" >&2
    exit 1
}

install() {
    wheel=$root/$1
    shift
    cat >"$wheel"
    command -v python3 >/dev/null || fail "The server needs Python 3.10 or later. Install python3."
    "$python" -m pip --version >/dev/null 2>&1 || python3 -m venv --clear "$root/python" >&2 ||
        fail "Python cannot make an environment. Run: sudo apt install python3-venv"
    # The second time is for other code under the same version.
    { "$python" -m pip install --quiet "$wheel" &&
        "$python" -m pip install --quiet --force-reinstall --no-deps "$wheel"; } >&2 ||
        fail "pip failed. The board needs Python 3.10 or later, and a way to a package index."
    rm "$wheel"
    printf '%s\n' "$*" >"$root/server.arguments"
}

key() {
    umask 077
    cat >"$root/api-key"
}

run() {
    set -f
    # shellcheck disable=SC2046
    exec "$python" -m edgellm serve . $(cat "$root/server.arguments")
}

as_a_service() {
    folder=${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user
    place=$(printf %s "$root" | sed 's/%/%%/g')
    mkdir -p "$folder"
    cat >"$folder/$unit" <<END
[Unit]
Description=The model $(basename "$root") over HTTP

[Service]
WorkingDirectory=$place/current
ExecStart=/bin/sh server.sh run
StandardError=append:$place/server.log
Restart=always
RestartSec=5
RestartPreventExitStatus=2
NoNewPrivileges=yes

[Install]
WantedBy=default.target
END
    systemctl --user daemon-reload
    systemctl --user stop "$unit"
    : >"$log"
    systemctl --user --quiet enable --now "$unit"
    if loginctl --no-ask-password enable-linger 2>/dev/null; then
        echo "note It starts at boot, as the user's service $unit."
    else
        echo "note It is the user's service $unit. For it to start at boot and outlive your" \
            "login, run there: sudo loginctl enable-linger $(id -un)"
    fi
}

# Process numbers are used again, so the noted one must still be in one of our releases.
is_ours() {
    case $(readlink "/proc/$1/cwd") in
    "$root"/releases/*) return 0 ;;
    *) return 1 ;;
    esac
}

as_a_process() {
    : >"$log"
    setsid sh server.sh run </dev/null >>"$log" 2>&1 &
    echo $! >"$root/server.pid"
    echo "note The board has no systemd for this user, so it will not start again at boot."
}

restart() {
    [ -f "$root/server.arguments" ] || return 0
    if [ -f "$root/server.pid" ] && read -r pid <"$root/server.pid"; then
        ! is_ours "$pid" || kill "$pid"
        while is_ours "$pid"; do sleep 0.1; done
        rm "$root/server.pid"
    fi
    if systemctl --user show-environment >/dev/null 2>&1; then as_a_service; else as_a_process; fi
    for _ in $(seq 3000); do
        ! grep -q '^Error\|^Traceback' "$log" || { sleep 1 && fail "$(cat "$log")"; }
        ! sed -n 's/^Serving/note The board is serving/p' "$log" | grep . || return 0
        sleep 0.1
    done
    fail "The server has not started within five minutes. See $log."
}

"$@"
