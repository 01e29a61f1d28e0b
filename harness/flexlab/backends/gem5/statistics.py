"""Reads what gem5 reports: its statistics for each mode, and its warnings."""

import re
from collections import Counter
from typing import Any

from flexlab.errors import FlexlabError
from flexlab.model.tallies import Tallies

ITLB, DTLB = ["itb.misses"], ["dtb.misses"]
# Each of our counts, and the statistics that add up to it. A miss to a line that is already on
# its way is not another miss, and a fill may be a prefetch.
SOURCES = {
    "cycles": ["detailed.numCycles"],
    "instructions": ["detailed.commitStats0.numInsts"],
    "micro_operations": ["detailed.commitStats0.numOps"],
    **{f"{level}_misses": [f"{level}.demandMshrMisses"] for level in ("l1i", "l1d", "l2", "l3")},
    **{f"{level}_fills": [f"{level}.overallMshrMisses"] for level in ("l1i", "l1d", "l2")},
    "itlb_misses": ITLB,
    "dtlb_misses": DTLB,
    "tlb_misses": ITLB + DTLB,
    "branch_misses": ["detailed.commit.branchMispredicts"],
}
EVENTS = {"traps": "call_entry", "kernel_interrupts": "interrupt_entry", "tls_traps": "set_tls"}
# "call" is the part of the kernel's work that began with a system call.
MODES = {"user": ["user"], "kernel": ["call", "interrupt"], "call": ["call"]}

# gem5 warns of an instruction that it lacks, and skips it. For these that changes no result.
HARMLESS = {
    "fninit": "Linux runs it at boot, and loads the whole x87 state for each task",
    "fwait": "waits for an x87 exception, and all are masked",
    "prefetch_nta": "a hint",
    "sgdt_Ms": "Linux reads it at boot, to see whether it must switch to a writable GDT",
    "verw_Mw_or_Rv": "clears buffers that gem5 does not have",
    "wbinvd": "Linux runs it at boot, when there are no caches",
}


def _core(by_mode: dict[str, dict[str, int]]) -> Counter[str]:
    def add(modes: list[str], names: list[str]) -> int:
        try:
            return sum(by_mode[mode][name] for mode in modes if mode in by_mode for name in names)
        except KeyError as error:
            raise FlexlabError(f"gem5 reported no statistic {error}") from None

    counts = {
        f"{ours}_{field}": add(theirs, names)
        for ours, theirs in MODES.items()
        for field, names in SOURCES.items()
    }
    return Counter(counts | {ours: add(list(by_mode), [name]) for ours, name in EVENTS.items()})


def to_tallies(region: dict[str, Any], cycle_ticks: int) -> Tallies:
    """Converts a region, as `take` in gem5-configs/simulate.py returns it, to tallies."""
    cores = [_core(by_mode) for by_mode in region["cores"]]
    for counts in cores:
        counts["elapsed_cycles"] = sum(end - start for start, end in region["spans"]) // cycle_ticks
    return cores


def skipped_instructions(log: str) -> list[str]:
    """Returns the unimplemented instructions in gem5's log that may have made the run wrong."""
    return sorted(set(re.findall(r"instruction '(\w+)' unimplemented", log)) - set(HARMLESS))
