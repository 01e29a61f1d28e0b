"""Counts for each address, from gem5's trace of the instructions that a core retires."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from flexlab.backends.gem5.statistics import SOURCES
from flexlab.build.commands import run

# A line of the trace: the tick at which an instruction retired, its address, and the ticks until
# the next one did.
RETIRED = re.compile(r"^(\d+): (0x[0-9a-f]+) \((\d+)\)$", re.MULTILINE)
LINES_AT_ONCE = 200_000
MISSES = ("l1i_misses", "l1d_misses", "l2_misses", "l3_misses", "branch_misses")
# The statistics that simulate.py reads during a region. Each row has the tick first.
READINGS = [SOURCES[name][0] for name in ("cycles", *MISSES)]
READ_EVERY_CYCLES = 128


def without_symbols(vmlinux: Path, copy: Path) -> Path:
    """Copies the kernel with only its last symbol, so that gem5's trace shows addresses.

    gem5 prints an address only if no symbol is below it, and nothing if there are no symbols.
    """
    run("objcopy", "--strip-all", "--keep-symbol=_end", vmlinux, copy)
    return copy


def by_address(
    trace: Iterable[str], readings: list[list[int]], spans: list[list[int]], cycle_ticks: int
) -> dict[int, Counter[str]]:
    """Returns one core's counts by address, within the `spans` of ticks.

    gem5 gives no address for a miss. The misses between two readings are shared among the
    instructions by the time that each took, so the counts are fractions.
    """
    # Imported here, since loading numpy would slow `flexlab exec` down.
    import numpy as np

    if not readings:
        return {}
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    ticks, busy, *misses = np.array(readings, dtype=np.int64).T
    lines = iter(trace)
    while text := "".join(itertools.islice(lines, LINES_AT_ONCE)):
        rows = [(int(at), int(pc, 16), int(length)) for at, pc, length in RETIRED.findall(text)]
        retired = np.array(rows, dtype=np.uint64).reshape(-1, 3)
        began, ended = retired[:, 0].astype(np.int64), retired[:, [0, 2]].sum(1).astype(np.int64)
        for start, end in spans:
            inside = (ended >= start) & (began < end)
            first, last = began[inside].clip(start, end), ended[inside].clip(start, end)
            # A halted core counts no cycles, though its last instruction seems to go on.
            awake = busy[ticks.searchsorted(last)] - busy[ticks.searchsorted(first, "right") - 1]
            columns = {
                "cycles": np.minimum((last - first) / cycle_ticks, awake),
                "instructions": began[inside] >= start,
            }
            for name, total in zip(MISSES, misses, strict=True):
                columns[name] = np.interp(last, ticks, total) - np.interp(first, ticks, total)
            # The wait for an instruction's own line comes before it, not after.
            columns["l1i_misses"] = np.roll(columns["l1i_misses"], 1)

            addresses, which = np.unique(retired[inside, 1], return_inverse=True)
            for name, column in columns.items():
                sums = np.bincount(which, column).tolist()
                for address, count in zip(addresses.tolist(), sums, strict=True):
                    counts[address][name] += count
    return dict(counts)
