"""How metrics, parameters, backends and numbers are written."""

import math
import re

from flexlab.backends import BACKENDS
from flexlab.experiment import Params
from flexlab.report.stats import Estimate

NAMES = {
    "batch": "Calls in a batch",
    "calls_per_op": "Calls for each operation",
    "call_cycles": "Cycles of the call",
    "call_instructions": "Instructions of the call",
    "call_ipc": "IPC of the call",
    "client_load": "Client load",
    "concurrency": "Concurrent connections",
    "cores": "Cores",
    "cycles_behind": "Cycles behind the baseline",
    "cycles_per_op": "Cycles for each operation",
    "entry_cycles": "Cycles to enter",
    "exit_cycles": "Cycles to leave",
    "files_changed": "Files changed or added",
    "getppid_cycles": "getppid",
    "interrupts_per_million": "Interrupts for a million instructions",
    "interval": "Intended instructions between calls",
    "ipc_after_call": "User IPC just after a call",
    "ipc_before_call": "User IPC before a call",
    "kernel_instructions_per_call": "Kernel instructions for each call",
    "kernel_instructions_per_op": "Kernel instructions for each operation",
    "latency_mean_us": "Mean latency (µs)",
    "latency_p50_us": "Median latency (µs)",
    "latency_p99_us": "99th percentile (µs)",
    "lines_added": "Lines in new files",
    "lines_changed": "Lines changed in its files",
    "lines_in_all": "Lines in all",
    "mbps": "Throughput (Mbit/s)",
    "mean_batch": "Mean batch",
    "memory_cycles": "Memory latency",
    "ns_per_call": "Time for each call (ns)",
    "off_owner_share": "Calls on other cores",
    "ops_per_s": "Operations a second",
    "pages": "Syscall pages for each core",
    "rate": "Offered requests a second",
    "recovery_cycles": "Cycles to recover",
    "server_busy_us_per_op": "Server busy (µs/op)",
    "server_idle": "Server idle",
    "server_kernel": "Server in the kernel",
    "server_user": "Server in user mode",
    "socket_traps": "Socket and polling traps for each operation",
    "threads": "Server threads",
    "timeouts": "Sessions that timed out",
    "tls_trap_cycles": "Setting TLS",
    "tls_traps_per_op": "Of which to switch TLS",
    "trap_cycles": "Trap, round trip",
    "traps_per_op": "Traps for each operation",
    "user_instructions_per_call": "User instructions for each call",
    "user_instructions_per_op": "User instructions for each operation",
}
LEVELS = {
    "l1i": "L1i",
    "l1d": "L1d",
    "l2": "L2",
    "l3": "L3",
    "itlb": "i-TLB",
    "dtlb": "d-TLB",
    "tlb": "TLB",
    "branch": "branch",
}
SHARES = {"client_load", "off_owner_share", "server_idle", "server_kernel", "server_user"}
# Emulation gets these right. Every other metric depends on time.
COUNTS = {
    *("posted_calls", "trapped_calls", "traps_per_op", "calls_per_op", "socket_traps"),
    *("lines_in_all", "lines_changed", "lines_added", "files_changed"),
}


def name(key: str) -> str:
    if match := re.fullmatch(r"(user|kernel)_(\w+)_mpki", key):
        return f"{match[1].capitalize()} {LEVELS.get(match[2], match[2])} MPKI"
    if match := re.fullmatch(r"(user|kernel)_(ipc|cpi)", key):
        return f"{match[1].capitalize()} {match[2].upper()}"
    if match := re.fullmatch(r"(l1d|l2|l3)_cycles", key):
        return f"{LEVELS[match[1]]} latency"
    if match := re.fullmatch(r"(\w+)_(probed|evicted|filled)", key):
        return LEVELS.get(match[1], match[1]) + (" (counted)" if match[2] == "evicted" else "")
    return NAMES.get(key, key)


def is_exact(backend: str, metric: str) -> bool:
    """Whether the backend's figure for this metric can decide a claim."""
    if backend in BACKENDS and not BACKENDS[backend].gives_time:
        return metric not in SHARES
    return has_real_time(backend) or metric in COUNTS


def unit(metrics: list[str]) -> str:
    """For an axis that several metrics share."""
    if SHARES.issuperset(metrics):
        return "Share"
    if all(metric.endswith("_mpki") for metric in metrics):
        return "Misses for 1,000 instructions"
    if all(metric.endswith(("_probed", "_evicted")) for metric in metrics):
        return "Entries evicted"
    if all(metric.endswith("_filled") for metric in metrics):
        return "Entries brought in"
    if all(metric.endswith(("_mpki", "_ipc", "_cpi")) for metric in metrics):
        return "IPC, CPI, or misses for 1,000 instructions"
    return "Cycles" if all("cycles" in metric for metric in metrics) else "As named below"


def has_real_time(backend: str) -> bool:
    return backend in BACKENDS and BACKENDS[backend].real_time


def is_deterministic(backend: str) -> bool:
    return backend in BACKENDS and BACKENDS[backend].deterministic


def has_emulated_time(backend: str) -> bool:
    return not has_real_time(backend) and (backend not in BACKENDS or BACKENDS[backend].gives_time)


def backend(key: str) -> str:
    return f"{key} backend" + (", emulated time" if has_emulated_time(key) else "")


def natural_order(name: str) -> str:
    """A key that puts fig9 before fig10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)


def point(params: Params) -> str:
    return ", ".join(f"{key} {value}" for key, value in params.items())


def number(value: float, metric: str = "") -> str:
    if metric in SHARES:
        return f"{value:.0%}"
    if abs(value) >= 100 or not value:
        return f"{value:,.0f}"
    return f"{value:.{min(2 - math.floor(math.log10(abs(value))), 4)}f}"


def estimate(value: Estimate, metric: str = "") -> str:
    text = number(value.value, metric)
    if value.interval:
        text += f" [{number(value.interval[0], metric)}, {number(value.interval[1], metric)}]"
    return text
