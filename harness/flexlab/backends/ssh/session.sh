#!/bin/sh
# Runs on a measured machine, for as long as one connection lasts: session.sh CPUS [SPARE_CPU...]
#
# The agent gets its own processes and scratch directories, so that nothing outlives it. Whoever
# changes a setting first adds its file and its old value to $FLEXLAB_UNDO.
set -eu
cpus=$1
shift
PATH=/usr/lib/flexlab/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH HOME=/tmp LANG=C.UTF-8 FLEXLAB_UNDO=/var/tmp/.undo
cpu=/sys/devices/system/cpu data=/var/lib/flexlab

# A session whose connection was lost without a word ends by itself within two minutes.
exec 9<"$(command -v flexlab-agent)"
if ! flock --wait 150 9; then
    echo "another flexlab is using this machine" >&2
    exit 1
fi

# remember FILE [SOURCE]: at the end, FILE gets the value that it or SOURCE has now.
remember() {
    if [ -e "${2:-$1}" ] && read -r value <"${2:-$1}"; then echo "$1 $value" >>"$undo"; fi
}

clean_up() {
    trap '' HUP INT PIPE TERM
    set +e
    tac "$undo" | while read -r file value; do echo "$value" >"$file"; done 2>/dev/null
    rm -rf "$scratch"
    [ -z "$made" ] || rmdir $data
}

made=
scratch=$(mktemp -d /var/tmp/flexlab.XXXXXX)
undo=$scratch/.undo
trap clean_up EXIT
trap 'exit 1' HUP INT PIPE TERM
: >"$undo"
mkdir -m 755 "$scratch/.data"
chmod 1777 "$scratch"
[ -d $data ] || made=$(mkdir -v $data)

if [ $# -gt 0 ]; then
    remember $cpu/cpufreq/boost
    # An interrupt leaves a CPU that goes offline, and does not return unless it is sent back.
    for irq in /proc/irq/[0-9]*; do
        remember "$irq/smp_affinity"
        remember "$irq/smp_affinity" "$irq/effective_affinity"
    done
    for spare; do
        remember "$cpu/cpu$spare/online"
        # The kernel refuses once the other CPUs have no room for this one's interrupt vectors.
        echo 0 >"$cpu/cpu$spare/online" || true
    done
    # acpi-cpufreq turns turbo on as a CPU goes offline, while this file still says that it is off.
    if grep -qsx 0 $cpu/cpufreq/boost; then echo 0 >$cpu/cpufreq/boost || true; fi
fi

# Programs print the machine's name, and what they print is recorded, so they get another.
# shellcheck disable=SC2016 # the inner shell expands them
unshare --mount --uts --pid --fork --kill-child --mount-proc sh -ec '
    echo localhost >/proc/sys/kernel/hostname
    mount --bind "$0/.data" "$2"
    mount --bind "$0" /var/tmp
    mount -t tmpfs tmpfs /tmp
    mount -t tmpfs tmpfs /run
    cd /tmp
    exec taskset -c "$1" flexlab-agent --stdio' "$scratch" "$cpus" $data
