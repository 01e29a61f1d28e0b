"""What a simulator counted, and the metrics that follow from it."""

from collections import Counter
from collections.abc import Iterable

MODES = ("user", "kernel")
LEVELS = ("l1i", "l1d", "l2", "l3", "itlb", "dtlb", "tlb")
# Of one core in one mode, in the order of `struct tally` in harness/cachesim/model.h.
FIELDS = (
    *("instructions", "interrupts", "invalidations"),
    *(f"{level}_{what}" for level in LEVELS for what in ("misses", "evicts_user", "evicts_kernel")),
)

# For each core, its counts by names such as "kernel_l1d_evicts_user".
Tallies = list[Counter[str]]


def total(tallies: Iterable[Counter[str]]) -> Counter[str]:
    return sum(tallies, Counter())


def to_metrics(tallies: Tallies) -> dict[str, int | float]:
    """Each mode's misses are for a thousand of that mode's own instructions, as in the papers."""
    counts = total(tallies)
    metrics: dict[str, int | float] = {}
    for mode in MODES:
        instructions = metrics[f"{mode}_instructions"] = counts[f"{mode}_instructions"]
        for field in FIELDS[2:]:
            metrics[f"{mode}_{field}"] = counts[f"{mode}_{field}"]
        for level in LEVELS if instructions else ():
            metrics[f"{mode}_{level}_mpki"] = 1000 * counts[f"{mode}_{level}_misses"] / instructions
    if instructions := counts["user_instructions"] + counts["kernel_instructions"]:
        metrics["interrupts_per_million"] = 1e6 * counts["kernel_interrupts"] / instructions
    return metrics


def as_text(tallies: Tallies) -> str:
    """A row for each count, and a column for each core."""
    rows = [["count", *(f"core{core}" for core in range(len(tallies)))]]
    for name in (f"{mode}_{field}" for mode in MODES for field in FIELDS):
        rows.append([name, *(str(core[name]) for core in tallies)])
    return "".join(f"{name:26}{''.join(f'{n:>13}' for n in row)}\n" for name, *row in rows)
