#!/bin/sh
# Prints the state of a machine as NAME=VALUE lines: preflight.sh ADDRESS [PACKAGE...]
# It changes nothing.
PATH=/usr/lib/flexlab/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export LC_ALL=C
cpu=/sys/devices/system/cpu
# Unless it is given, the address that this connection came to.
address=${1:-$(echo "${SSH_CONNECTION:-}" | cut -d ' ' -f 3)}
link=$(ip -o address show to "$address" 2>/dev/null | awk '{ print $2; exit }')
shift

# All that a run can load: the kernel's build ID, our own files, and Debian's packages.
software() {
    find /usr/lib/flexlab /usr/share/flexlab /etc/flexlab/*.c*nf "$(command -v flexlab-agent)" \
        /usr/lib/libflexsc* /usr/local/lib/libflexsc* /usr/bin/flexsc-* /usr/local/bin/flexsc-* \
        /sys/kernel/notes -xtype f -exec cksum {} + | sort
    dpkg-query --show "$@"
}

idle_states() {
    for state in "$cpu"/cpu0/cpuidle/state*; do
        if grep -qsx 0 "$state/disable"; then cat "$state/name"; fi
    done
}

echo "user=$(id -u)"
echo "agent=$(command -v flexlab-agent)"
echo "flexsc=$([ -d /proc/flexsc ] && [ -d /proc/testbed ] && echo yes)"
echo "live=$([ -e /etc/flexlab/live ] && echo yes)"
echo "kernel=$(uname -r) $(uname -v)"
echo "build=$(software "$@" 2>/dev/null | cksum)"
echo "cpu=$(sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -n 1)"
echo "command_line=$(cat /proc/cmdline)"
echo "idle=$(idle_states | xargs)"
echo "free_kb=$(awk '/^MemAvailable/ { print $2 }' /proc/meminfo)"
echo "scratch=$(stat --file-system --format=%T /var/tmp)"
echo "address=$address"
echo "link=$link"
echo "qdisc=$(tc qdisc show dev "$link" 2>/dev/null | cut -d ' ' -f 2 | sort -u | xargs)"

# These go by their paths. One that cannot be read is left out.
grep -Hs . $cpu/online $cpu/smt/active $cpu/intel_pstate/no_turbo $cpu/cpufreq/boost \
    $cpu/cpu*/topology/physical_package_id $cpu/cpu*/topology/thread_siblings_list \
    $cpu/cpu*/cpufreq/cpuinfo_max_freq $cpu/cpu*/cpufreq/scaling_governor \
    $cpu/cpu0/cache/index*/level $cpu/cpu0/cache/index*/type $cpu/cpu0/cache/index*/size \
    $cpu/cpu0/cache/index*/ways_of_associativity /sys/devices/cpu_atom/cpus \
    /proc/irq/*/*_affinity_list /proc/sys/net/core/somaxconn "/sys/class/net/$link/speed" |
    sed 's/:/=/'
