# Shared by the scripts that set a machine up. Sourced from the repository's root.
# shellcheck shell=bash

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

as_caller() {
    "$@"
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

need_micromamba() {
    command -v micromamba > /dev/null && return
    echo "Some test tools come from conda-forge. Install micromamba: https://mamba.readthedocs.io" >&2
    return 1
}

# Runs a command as root, apart from the rest of the machine. Under systemd that takes a delegated cgroup.
isolated() {
    local scope=()
    [ ! -d /run/systemd/system ] || scope=(systemd-run --scope --quiet --property Delegate=yes)
    as_root "${scope[@]}" tests/bed/isolate "$@"
}

# Prints the path of what tests/bed/$1 makes, and runs that script only if it has changed. It runs as root, unless $2 is
# as_caller, as for one that needs the caller's Rust.
made_by() {
    local path run=${2:-as_root}
    path=$PWD/target/test-beds/$1-$(sha256sum < "tests/bed/$1" | cut -c1-12)
    if [ ! -e "$path" ]; then
        mkdir -p target/test-beds
        "$run" "tests/bed/$1" "$path.partial" >&2 || return
        "$run" mv "$path.partial" "$path"
    fi
    echo "$path"
}

# Sets $stage to a folder that any user can reach, as this checkout may not be, and puts the stand-ins there.
make_stage() {
    local package
    stage=$(mktemp -d -p /var/tmp bulkhead-stage.XXXXXX)
    trap 'as_root rm -rf "$stage"' EXIT
    mkdir "$stage/bin" "$stage/suites"
    for package in tests/mcp tests/stand-ins; do
        [ $package/node_modules -nt $package/package-lock.json ] || npm ci --prefix $package --ignore-scripts --silent
    done
    cp -r tests/mcp tests/stand-ins tests/bed tests/formats tests/plans examples packaging/policy.schema.json "$stage/"
    chmod -R a+rX "$stage"
}

# Adds what tests/bed/make-$1 makes, as $1.
stage_made() {
    local made
    made=$(made_by "make-$1")
    [ -e "$stage/$1" ] || as_root cp -a --reflink=auto "$made" "$stage/$1"
}

# Adds the real runtimes, Claude Code, and the real packages that the stand-in registry serves.
stage_packages() {
    local name
    need jq:jq openssl:openssl /usr/lib/python3/dist-packages/pip:python3-pip
    need_micromamba
    for name in runtimes mirror claude; do
        stage_made "$name"
    done
}

# Adds image.tar: Debian with Node, the probes and the real filesystem server.
stage_image() {
    need /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
    local image
    image=$(made_by make-image)
    cp "$image" "$stage/image.tar"
    tar --append --file "$stage/image.tar" --directory "$stage" --owner 0 --group 0 \
        --transform 's,^bin/,./usr/bin/,S;s,^mcp,./opt/mcp,S' bin/probe bin/seven-attacks mcp
    chmod a+r "$stage/image.tar"
}

# Adds what tests/bed/with-cluster needs: Kubernetes, the chart, and the chart's image with the programs of $stage/bin.
stage_cluster() {
    need_micromamba
    stage_made kubernetes
    stage_made runc
    cp -rT deploy/chart "$stage/chart"
    cp scripts/make-installer-image "$stage/bed/"
    COMPRESSION=-1 scripts/make-installer-image "$stage/bin" "localhost/bulkhead-installer:$(sed -n 's/^version: //p' deploy/chart/Chart.yaml)" \
        "$stage/installer.tar"
}
