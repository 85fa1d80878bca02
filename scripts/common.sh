# Shared by the scripts that set a machine up. Sourced from the repository's root.
# shellcheck shell=bash

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Each argument is PROGRAM:PACKAGE or PATH:PACKAGE. Installs the Debian packages for those that are missing.
need() {
    local pair missing=()
    for pair in "$@"; do
        case $pair in
            /*) compgen -G "${pair%%:*}" ;;
            *) PATH=$PATH:/usr/sbin:/sbin command -v "${pair%%:*}" ;;
        esac > /dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get > /dev/null; then
        echo "Install what Debian calls: ${missing[*]}" >&2
        return 1
    fi
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Runs a command as root, apart from the rest of the machine. Under systemd that takes a delegated cgroup.
isolated() {
    local scope=()
    [ ! -d /run/systemd/system ] || scope=(systemd-run --scope --quiet --property Delegate=yes)
    as_root "${scope[@]}" tests/bed/isolate "$@"
}
