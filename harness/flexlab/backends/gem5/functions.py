"""Reads a function trace that gem5 made with the kernel's symbols. See trace.py for our own."""

import re
from collections import Counter
from collections.abc import Iterable

from flexlab.profiles import OVERHEADS as OVERHEADS
from flexlab.profiles import USER as USER
from flexlab.profiles import overheads as overheads

ENTRY = re.compile(r"(\d+): (\S+) \((\d+)\)\n")
# gem5 names a user address by the nearest symbol below it, and Linux has this one down there.
LOWEST_SYMBOL = "phys_startup_64"
SHOWN = 60


def cycles_by_function(
    trace: Iterable[str], spans: list[tuple[int, int]], cycle_ticks: int
) -> Counter[str]:
    """Within the `spans` of ticks. gem5 knows only the kernel's symbols."""
    ticks: Counter[str] = Counter()
    for match in filter(None, map(ENTRY.fullmatch, trace)):
        began, name, length = int(match[1]), match[2], int(match[3])
        for start, end in spans:
            if began < end and began + length > start:
                inside = min(began + length, end) - max(began, start)
                ticks[USER if name.startswith(("0x", LOWEST_SYMBOL)) else name] += inside
    return Counter({name: count // cycle_ticks for name, count in ticks.items()})


def as_text(cycles: Counter[str]) -> str:
    """A function's own cycles, without those of its callees."""
    total = max(cycles.total(), 1)
    rows = (f"{name:44}{n:>12}{n / total:>8.1%}\n" for name, n in cycles.most_common(SHOWN))
    return f"{'function':44}{'cycles':>12}{'share':>8}\n{''.join(rows)}"
