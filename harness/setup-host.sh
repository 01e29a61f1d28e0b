#!/bin/sh
# Installs the Debian packages and the Python environment that this checkout needs, if missing.
# Any arguments are more packages.
set -eu
cd "$(dirname "$0")/.."

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

check_host() {
    [ "$(uname -m)" = x86_64 ] || fail "FlexSC builds on x86-64 only, and this is $(uname -m)."
    command -v apt-get >/dev/null ||
        fail "This host has no apt, which fetches the guest's packages. Install podman or distrobox, and work in a Debian 12 container; docs/building.md has the commands."
}

install_packages() {
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
    missing=$(printf '%s\n' "$@" | cat - harness/host-packages.txt | grep '^[^#]' |
        grep -vxF "$installed" | xargs)
    [ -n "$missing" ] || return 0

    install="apt-get update && apt-get install -y --no-install-recommends $missing"
    if [ "$(id -u)" = 0 ]; then
        echo "Installing $missing"
        DEBIAN_FRONTEND=noninteractive sh -c "$install"
    elif sudo -n true 2>/dev/null; then
        echo "Installing $missing"
        sudo env DEBIAN_FRONTEND=noninteractive sh -c "$install"
    else
        fail "Some packages are missing. Run this, then try again:" "" \
            "    sudo sh -c '$install'"
    fi
}

# The stamp is written last, and names the checkout because the environment points into it.
install_python() {
    stamp=$({ pwd && cat pyproject.toml; } | sha256sum)
    [ "$(cat .venv/stamp 2>/dev/null)" != "$stamp" ] || return 0

    /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "flexlab needs Python 3.11, and /usr/bin/python3 is $(/usr/bin/python3 -V)."
    echo "Setting up .venv"
    /usr/bin/python3 -m venv --clear .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
    echo "$stamp" >.venv/stamp
}

# See is_the_host() in harness/flexlab/build/toolchain.py.
builds_on_the_host() {
    grep -qx VERSION_CODENAME=bookworm /etc/os-release && ! bwrap --ro-bind / / --dev /dev true 2>/dev/null
}

check_host
install_packages "$@"
! builds_on_the_host || install_packages "$(cat harness/build-packages.txt)"
install_python
