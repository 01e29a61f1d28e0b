#!/bin/sh
# Runs on a measured machine, for as long as one connection lasts: session.sh CORES [offline]
#
# The agent gets its own processes and scratch directories, so that nothing outlives it.
set -eu
cores=$1 offline=${2:-}
PATH=/usr/lib/flexlab/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH HOME=/tmp LANG=C.UTF-8

# A session whose connection was lost without a word ends by itself within two minutes.
exec 9<"$(command -v flexlab-agent)"
if ! flock --wait 150 9; then
    echo "another flexlab is using this machine" >&2
    exit 1
fi

switch_cpus() {
    for cpu in $switched; do
        echo "$1" >"/sys/devices/system/cpu/cpu$cpu/online"
    done
}

switched=
scratch=$(mktemp -d /var/tmp/flexlab.XXXXXX)
trap 'rm -rf "$scratch"; switch_cpus 1' EXIT
trap 'exit 1' HUP INT PIPE TERM
chmod 1777 "$scratch"
if [ -n "$offline" ]; then
    switched=$(sed -n 's/^cpu\([0-9][0-9]*\) .*/\1/p' /proc/stat | tail -n "+$((cores + 1))")
    switch_cpus 0
fi

# shellcheck disable=SC2016 # the inner shell expands them
unshare --mount --pid --fork --kill-child --mount-proc sh -ec '
    mount --bind "$0" /var/tmp
    mount -t tmpfs tmpfs /tmp
    mount -t tmpfs tmpfs /run
    cd /tmp
    exec taskset -c "0-$1" flexlab-agent --stdio' "$scratch" "$((cores - 1))"
