"""What a simulator counted, and the metrics that follow from it."""

from collections import Counter
from collections.abc import Iterable

from flexlab.metrics import MODES as MODES
from flexlab.ui import as_table

LEVELS = ("l1i", "l1d", "l2", "l3", "itlb", "dtlb", "tlb")
# The counts of one core in one mode, in the order of `struct tally` in harness/simulators/model.h.
FIELDS = (
    *("instructions", "interrupts", "invalidations"),
    *(f"{level}_{what}" for level in LEVELS for what in ("misses", "evicts_user", "evicts_kernel")),
)

# For each core, its counts by names such as "kernel_l1d_evicts_user". What a simulator does not
# count is absent, not zero.
Tallies = list[Counter[str]]
# Each entry has the mode from that moment on, and the user cycles and instructions so far.
Timeline = list[tuple[str, int, int]]


def total(tallies: Iterable[Counter[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for core in tallies:
        counts.update(core)
    return counts if counts.total() else Counter()


def to_metrics(tallies: Tallies) -> dict[str, int | float]:
    """Derives metrics. A mode's MPKI is per 1,000 of its own instructions, as in the papers."""
    counts = total(tallies)
    metrics: dict[str, int | float] = {
        name: count
        for name, count in counts.items()
        if not name.startswith("call_") and not name.endswith("_interrupts")
    }
    for mode in MODES:
        if not (instructions := counts[f"{mode}_instructions"]):
            continue
        for level in (*LEVELS, "branch"):
            if (misses := counts.get(f"{mode}_{level}_misses")) is not None:
                metrics[f"{mode}_{level}_mpki"] = 1000 * misses / instructions
        if cycles := counts[f"{mode}_cycles"]:
            metrics[f"{mode}_ipc"] = instructions / cycles
            metrics[f"{mode}_cpi"] = cycles / instructions
    instructions = counts["user_instructions"] + counts["kernel_instructions"]
    if instructions and "kernel_interrupts" in counts:
        metrics["interrupts_per_million"] = 1e6 * counts["kernel_interrupts"] / instructions
    return metrics


def as_text(tallies: Tallies) -> str:
    """A row for each count, and a column for each core."""
    rows = [["count", *(f"core{core}" for core in range(len(tallies)))]]
    rows += [[name, *(str(core[name]) for core in tallies)] for name in tallies[0]]
    return as_table(rows) + "\n"
