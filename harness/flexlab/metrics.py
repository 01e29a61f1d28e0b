"""What each metric means. A new one needs a line here, and a workload that records it."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Literal

from flexlab.abilities import Abilities

MODES = ("user", "kernel")

# What a backend must get right to give a metric. "pace" is how much work is done between two
# interrupts, which emulation distorts, and on which batches, instructions and misses depend.
Needs = Literal["nothing", "pace", "time"]
Better = Literal["higher", "lower"] | None

SHARE = "Share"
CYCLES = "Cycles"
MICROSECONDS = "Microseconds"
MPKI = "Misses for 1,000 instructions"
IPC = "IPC or CPI"
EVICTED = "Entries evicted"


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str = "Count"  # as the label of an axis that several metrics share
    better: Better = None
    needs: Needs = "pace"
    # Whether the metric is a rate of work or its inverse, so that its ratio is a speed-up.
    is_speed: bool = False
    # Whether the metric is the same in every run, so that one run is enough.
    is_fixed: bool = False

    def recorded_by(self, backend: Abilities) -> bool:
        """Whether the backend records this. Shares of time always are: they show the bottleneck."""
        return self.needs != "time" or self.unit == SHARE or backend.gives_time

    def decided_by(self, backend: Abilities) -> bool:
        if self.needs == "time":
            return backend.judges_time
        return self.needs == "nothing" or backend.time != "emulated"

    @property
    def power(self) -> int:
        """The exponent that turns a ratio of this metric into one where above 1 is better."""
        return -1 if self.better == "lower" else 1


_exact = partial(Metric, needs="nothing")
_fixed = partial(_exact, is_fixed=True)
_cycles = partial(Metric, unit=CYCLES, better="lower", needs="time")
_microseconds = partial(Metric, unit=MICROSECONDS, better="lower", needs="time")
_nanoseconds = partial(Metric, unit="Nanoseconds", better="lower", needs="time")
_share = partial(Metric, unit=SHARE, needs="time")
_ipc = partial(Metric, unit=IPC, better="higher", needs="time")

METRICS = {
    # Speed.
    "ops": Metric("Operations"),
    "ops_per_s": Metric("Operations a second", "A second", "higher", "time", is_speed=True),
    "mbps": Metric("Throughput (Mbit/s)", "Mbit/s", "higher", "time", is_speed=True),
    "ns_per_call": _nanoseconds("Time for each call (ns)", is_speed=True),
    "cycles_per_op": _cycles("Cycles for each operation", is_speed=True),
    "busy_cycles_per_op": _cycles("Busy cycles for each operation", is_speed=True),
    "latency_mean_us": _microseconds("Mean latency (µs)"),
    "cpu_ns_per_op": _nanoseconds("CPU time for each operation (ns)", is_speed=True),
    # These loads wait for each reply, so a stall delays only the requests that were under way.
    "latency_p50_us": _microseconds("Median reply time, closed loop (µs)"),
    "latency_p99_us": _microseconds("99th percentile, closed loop (µs)"),
    "latency_p50_below_us": _microseconds("Median is at most (µs), closed loop"),
    "latency_p99_below_us": _microseconds("99th percentile is at most (µs), closed loop"),
    "open_loop_p50_us": _microseconds("Median reply time, open loop (µs)"),
    "open_loop_p99_us": _microseconds("99th percentile, open loop (µs)"),
    "server_memory_kb": _exact("Server's memory (KB)", "KB", "lower"),
    "first_byte_us": _microseconds("Mean time to the first byte of the replies that came (µs)"),
    "timeouts": Metric("Sessions that timed out", better="lower"),
    "lost_sessions": Metric("Sessions that timed out or were reset", better="lower"),
    "reply_bytes_per_op": Metric("Bytes received for each operation"),
    "deadlocks": Metric("Deadlocks", better="lower"),
    # The bottleneck, and whether the window was steady.
    "server_busy_us_per_op": _microseconds("Server busy (µs/op)", is_speed=True),
    "server_idle": _share("Server idle"),
    "server_kernel": _share("Server in the kernel"),
    "server_user": _share("Server in user mode"),
    "spin_share": _share("Spinning"),
    "client_load": _share("Client load"),
    "link_load": _share("Link load"),
    "server_replies": Metric("Replies, as the server counts them"),
    "page_faults_per_op": Metric("Page faults for each operation", better="lower"),
    "interrupts_per_million": Metric("Interrupts for a million instructions"),
    "simulated_mips": Metric("Million instructions simulated a second", "A second", "higher"),
    # Calls and traps.
    "calls_per_op": _exact("Calls for each operation"),
    "posted_calls": _exact("Posted calls"),
    "trapped_calls": _exact("Trapped calls", better="lower"),
    "traps_per_op": _exact("Traps for each operation", better="lower"),
    "socket_traps": _exact("Socket and polling traps for each operation", better="lower"),
    "traps": Metric("Traps", better="lower"),
    "tls_traps": Metric("Traps to switch TLS", better="lower"),
    "tls_traps_per_op": Metric("Of which to switch TLS", better="lower"),
    "mean_batch": Metric("Mean batch"),
    "parked_calls": Metric("Parked calls"),
    "handoffs": Metric("Hand-offs between syscall threads"),
    "off_owner_share": _share("Calls on other cores"),
    "ring_sends": Metric("Replies sent from loans"),
    "ring_receives": Metric("Loans that were read from"),
    # Cycles of a whole measured region.
    "elapsed_cycles": _cycles("Elapsed cycles"),
    "profile_entry_cycles": _cycles("Entry and exit"),
    "profile_scheduler_cycles": _cycles("Scheduler"),
    "profile_flexsc_cycles": _cycles("FlexSC"),
    # The cost of one system call.
    "call_cycles": _cycles("Cycles of the call"),
    "call_instructions": Metric("Instructions of the call", better="lower"),
    "call_ipc": _ipc("IPC of the call"),
    "entry_cycles": _cycles("Cycles to enter"),
    "exit_cycles": _cycles("Cycles to leave"),
    "clock_read_cycles": _cycles("Cycles to read the clock"),
    "ipc_before_call": _ipc("User IPC before a call"),
    "ipc_after_call": _ipc("User IPC just after a call"),
    "user_ipc_at": _ipc("User IPC"),
    # A step is a call of one of a few library functions. The calls that are injected are left out.
    "user_speed": Metric("Steps for 1,000 cycles", better="higher", needs="time"),
    "user_speed_at": Metric("Steps for 1,000 cycles", better="higher", needs="time"),
    "recovery_cycles": _cycles("Cycles to recover"),
    "cycles_behind": _cycles("Cycles behind the baseline"),
    # Properties of the machine.
    "memory_cycles": _cycles("Memory latency"),
    "trap_cycles": _cycles("Trap, round trip"),
    "getppid_cycles": _cycles("getppid"),
    "tls_trap_cycles": _cycles("Setting TLS"),
    # The size of a port.
    "lines_in_all": _fixed("Lines in all"),
    "lines_changed": _fixed("Lines changed in its files"),
    "lines_added": _fixed("Lines in new files"),
    "files_changed": _exact("Files changed or added"),
}

LEVELS = {
    **{"l1i": "L1i", "l1d": "L1d", "l2": "L2", "l3": "L3"},
    **{"itlb": "i-TLB", "dtlb": "d-TLB", "tlb": "TLB", "branch": "branch"},
}


def _of_level(level: str, name: str) -> dict[str, Metric]:
    return {
        f"{level}_cycles": _cycles(f"{name} latency"),
        f"{level}_refill_cycles": _cycles(f"Cycles to refill the {name}"),
        f"{level}_probed": Metric(name, EVICTED, "lower"),
        f"{level}_evicted": Metric(f"{name} (counted)", EVICTED, "lower"),
        f"{level}_filled": Metric(name, "Entries brought in", "lower"),
    }


def _of_mode(mode: str) -> dict[str, Metric]:
    found = {
        "cycles": _cycles(f"{mode} cycles"),
        "ipc": _ipc(f"{mode} IPC"),
        "cpi": Metric(f"{mode} CPI", IPC, "lower", "time"),
        "instructions": Metric(f"{mode} instructions", better="lower"),
        "instructions_per_op": Metric(f"{mode} instructions for each operation", better="lower"),
        "instructions_per_call": Metric(f"{mode} instructions for each call", better="lower"),
        "micro_operations": Metric(f"{mode} micro-operations", better="lower"),
        "invalidations": Metric(f"{mode} invalidations", better="lower"),
        "itlb_walks": Metric(f"{mode} page walks for fetches", better="lower"),
        "dtlb_walks": Metric(f"{mode} page walks for data", better="lower"),
        "dtlb_store_walks": Metric(f"{mode} page walks for stores, if apart", better="lower"),
    }
    for level, name in LEVELS.items():
        found[f"{level}_mpki"] = Metric(f"{mode} {name} MPKI", MPKI, "lower")
        found[f"{level}_misses"] = Metric(f"{mode} {name} misses", better="lower")
        found[f"{level}_fills"] = Metric(f"{mode} {name} fills", better="lower")
        for victim in MODES:
            found[f"{level}_evicts_{victim}"] = Metric(f"{mode} evictions of {victim} {name}")
    return {f"{mode.lower()}_{name}": metric for name, metric in found.items()}


for _level, _name in LEVELS.items():
    METRICS |= _of_level(_level, _name)
for _mode in MODES:
    METRICS |= _of_mode(_mode.capitalize())

# Matches the names of undeclared metrics, such as a third-party workload's, that are times.
TIMES = re.compile(r"cycles|_us(_|$)|^ns_|_per_s$|^mbps$")


def declared(name: str) -> Metric | None:
    """Returns a metric's declaration, if any. A point NAME_at_N has that of its curve NAME_at."""
    return METRICS.get(name) or METRICS.get(re.sub(r"(?<=_at)_-?\d+$", "", name))


def get(name: str) -> Metric:
    return declared(name) or Metric(name, "", needs="time" if TIMES.search(name) else "pace")
