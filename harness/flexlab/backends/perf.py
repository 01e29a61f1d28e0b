"""Hardware counters on a real processor, user and kernel apart, through `perf stat`."""

import re
from collections import Counter

from flexlab.backends.base import CommandError, Job, Machine, Mark
from flexlab.model.caveats import COUNTERS, Caveat
from flexlab.model.tallies import Tallies

GENERIC = {
    "cycles": "cycles",
    "instructions": "instructions",
    "branch_misses": "branch-misses",
    "l1i_misses": "L1-icache-load-misses",
    "l1d_misses": "L1-dcache-load-misses",
    "l3_misses": "cache-misses",
    # These count misses in all TLB levels. A simulator's `itlb` and `dtlb` are the first level.
    "itlb_walks": "iTLB-load-misses",
    "dtlb_walks": "dTLB-load-misses",
}
# On Intel processors, dTLB-load-misses leaves the stores out.
INTEL = GENERIC | {"dtlb_store_walks": "dTLB-store-misses"}
# On AMD, cache-misses counts L2's misses. L3 has its own counters, which cannot tell modes apart.
AMD = {name.replace("l3", "l2"): event for name, event in GENERIC.items()}
# The codes are from the kernel's event tables, and are the same for Westmere. The papers do not say
# which events they counted.
NEHALEM = GENERIC | {
    "l1i_misses": "r0280",  # L1I.MISSES
    "l1d_misses": "r0151",  # L1D.REPL
    "l2_misses": "raa24",  # L2_RQSTS.MISS
    "l3_misses": "r412e",  # LONGEST_LAT_CACHE.MISS
    "itlb_walks": "r0185",  # ITLB_MISSES.ANY
    "dtlb_walks": "r0149",  # DTLB_MISSES.ANY
}
NEHALEM_AND_WESTMERE = {0x1A, 0x1E, 0x1F, 0x2E, 0x25, 0x2C, 0x2F}
MODES = {"user": "u", "kernel": "k"}
# These events are never multiplexed, so that IPC is exact in a short run.
PINNED = ("cycles", "instructions")
# A hybrid Intel has a line for each kind of core, as cpu_core/cycles:u/ or cpu_core/cycles/u by
# perf's version. Only the fast kind is ever measured.
ON_FAST_CORES = re.compile(r"cpu(?:_core)?/([^:/]+)[:/](\w+)/?")


def events_for(cpuinfo: str) -> dict[str, str]:
    """Each of our counts, and perf's name for it."""
    found = re.search(r"GenuineIntel\ncpu family\s*: 6\nmodel\s*: (\d+)", cpuinfo)
    table = AMD if re.search("AuthenticAMD|HygonGenuine", cpuinfo) else INTEL
    table = NEHALEM if found and int(found[1]) in NEHALEM_AND_WESTMERE else table
    return {
        f"{mode}_{name}": f"{event}:{letter}{'D' * (name in PINNED)}"
        for mode, letter in MODES.items()
        for name, event in table.items()
    }


def parse(output: str, events: dict[str, str]) -> tuple[Counter[str], float]:
    """Returns perf's counts, and the least share of the time for which any event was counted.

    perf has already scaled each count up by its share.
    """
    names = {event: name for name, event in events.items()}
    counts: Counter[str] = Counter()
    least = 1.0
    for fields in (line.split(",") for line in output.splitlines()):
        event = ON_FAST_CORES.sub(r"\1:\2", fields[2]) if len(fields) > 4 else ""
        if event in names and fields[0].isdigit():
            counts[names[event]] = int(fields[0])
            least = min(least, float(fields[4]) / 100)
    for mode in MODES:
        parts = [name for name in events if name.startswith(mode) and name.endswith("_walks")]
        if parts and all(part in counts for part in parts):
            counts[f"{mode}_tlb_misses"] = sum(counts[part] for part in parts)
    return counts, least


class Counted(Machine):
    """Counts on the machine's cores from the mark "count" to the mark "off"."""

    hears_programs = False
    _perf: Job | None = None
    _output: str | None = None

    def counted(self) -> list[str]:
        """perf's options for what to count."""
        return ["--cpu", ",".join(map(str, self.cpus))]

    def mark(self, mark: Mark) -> None:
        if mark == "count":
            self._events = events_for(self.read("/proc/cpuinfo"))
            argv = [
                *("perf", "stat", "-x,", "--log-fd=1", *self.counted()),
                *("-e", ",".join(self._events.values()), "sh", "-c", "echo ready >&2; cat"),
            ]
            try:
                self._perf = self.start_ready("perf", argv)
            except CommandError as error:
                self._perf, self._output = None, str(error)
        elif mark == "off" and self._perf:
            self._perf.write(b"")
            self._output, self._perf = self._perf.wait().stdout, None

    def take_tallies(self, region: int = 0) -> Tallies:
        if (output := self._output) is None:
            return []
        self._output = None
        counts, share = parse(output, self._events)
        missing = [name for name in self._events if name not in counts]
        notes = [f"missing: {', '.join(missing)}"] if missing else []
        notes += [f"multiplexed: each ran for {share:.0%} or more"] if share < 1 else []
        self.counter_caveats = [Caveat(COUNTERS, note, spoils=False) for note in notes]
        self.counter_output = output
        return [counts] if counts["user_instructions"] else []
