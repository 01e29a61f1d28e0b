#!/bin/sh
# Installs the Debian packages and the Python environment that this checkout needs, if missing.
# Any arguments are more packages.
set -eu
cd "$(dirname "$0")/.."

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

install_packages() {
    command -v dpkg-query >/dev/null || fail "This is not a Debian system. FlexSC builds on Debian 12."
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
        fail "Some Debian packages are missing. Run this, then try again:" "" \
            "    sudo sh -c '$install'"
    fi
}

# The stamp is written last, and names the checkout because the environment points into it.
install_python() {
    stamp=$({ pwd && cat pyproject.toml; } | sha256sum)
    [ "$(cat .venv/stamp 2>/dev/null)" != "$stamp" ] || return 0

    echo "Setting up .venv"
    /usr/bin/python3 -m venv --clear .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
    echo "$stamp" >.venv/stamp
}

install_packages "$@"
install_python
