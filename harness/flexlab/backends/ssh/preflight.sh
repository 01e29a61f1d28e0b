#!/bin/sh
# Prints, as NAME=VALUE lines, what the papers controlled on a machine. It changes nothing.
PATH=/usr/lib/flexlab/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
cpu=/sys/devices/system/cpu

show() {
    name=$1
    shift
    echo "$name=$(cat "$@" 2>/dev/null | sort -u | xargs)"
}

echo "user=$(id -u)"
echo "agent=$(command -v flexlab-agent)"
echo "flexsc=$([ -d /proc/flexsc ] && [ -d /proc/testbed ] && echo yes)"
echo "kernel=$(uname -r) $(uname -v)"
echo "build=$(cat /usr/lib/flexlab/build "$(command -v flexlab-agent)" 2>/dev/null | cksum)"
echo "cpu=$(sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -n 1)"
echo "cores=$(grep -c '^processor' /proc/cpuinfo)"
echo "command_line=$(cat /proc/cmdline)"
show smt $cpu/smt/active
show no_turbo $cpu/intel_pstate/no_turbo
show boost $cpu/cpufreq/boost
show governor $cpu/cpu[0-9]*/cpufreq/scaling_governor
show somaxconn /proc/sys/net/core/somaxconn

# Unless it is given, the address that this connection came to.
address=${1:-$(echo "${SSH_CONNECTION:-}" | cut -d ' ' -f 3)}
link=$(ip -o address show to "$address" 2>/dev/null | awk '{ print $2; exit }')
echo "address=$address"
echo "link=$link"
show speed "/sys/class/net/$link/speed"
