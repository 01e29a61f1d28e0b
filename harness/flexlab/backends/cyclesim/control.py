"""The memory that is shared with the plugin, as in harness/simulators/cyclesim/machine.h."""

import ctypes
from collections import Counter, defaultdict

from flexlab.backends.cachesim import REGIONS
from flexlab.model import tallies

MAX_CORES = 8
MAX_SITES = MAX_POINTS = 1 << 21
SLOTS_PER_CYCLE = 1024
MODES = (*tallies.MODES, "call")
COUNTS = (
    *tallies.FIELDS,
    *(f"prefetch_{field}" for field in tallies.FIELDS),
    *("cycles", "micro_operations", "branch_misses", "traps", "tls_traps"),
)
SITE = ("cycles", "instructions", *(f"{of}_misses" for of in ("l1i", "l1d", "l2", "l3", "branch")))
Word = ctypes.c_uint64


def _count(names: tuple[str, ...], words: "ctypes.Array[Word]") -> Counter[str]:
    counts = Counter(dict(zip(names, words, strict=True)))
    counts["cycles"] //= SLOTS_PER_CYCLE
    return counts


def _core(modes: list[Counter[str]], elapsed: int) -> Counter[str]:
    core = Counter({"elapsed_cycles": elapsed})
    for mode, counts in zip(MODES, modes, strict=True):
        for level in ("l1i", "l1d", "l2"):
            counts[f"{level}_fills"] = (
                counts[f"{level}_misses"] + counts[f"prefetch_{level}_misses"]
            )
        for name, count in counts.items():
            if name in ("traps", "tls_traps"):
                core[name] += count * (mode != "call")
            elif not name.startswith(("tlb_evicts", "prefetch_")):
                core[f"{mode}_{name}"] = count
    return core


class Site(ctypes.Structure):
    _fields_ = [("address", Word), ("counts", Word * len(SITE))]


class ControlBlock(ctypes.Structure):
    nr_points: int
    _fields_ = [
        *((name, Word) for name in ("hold_at", "mark", "pace_fs", "nic", "nic_vectors")),
        *((name, Word) for name in ("sample_slots", "booted")),
        *((name, Word) for name in ("held_at", "now_ns", "peer_writes", "writes", "faults")),
        *((name, Word) for name in ("unmodelled", "nr_sites", "nr_points")),
        ("elapsed", Word * REGIONS),
        ("counts", Word * len(COUNTS) * len(MODES) * MAX_CORES * REGIONS),
        ("sites", Site * MAX_SITES),
        ("points", Word * 3 * MAX_POINTS),
    ]

    def take_tallies(self, region: int, cores: int) -> tallies.Tallies:
        counts, elapsed = self.counts[region], self.elapsed[region] // SLOTS_PER_CYCLE
        taken = [_core([_count(COUNTS, mode) for mode in core], elapsed) for core in counts[:cores]]
        ctypes.memset(counts, 0, ctypes.sizeof(counts))
        self.elapsed[region] = 0
        return taken

    def take_timeline(self) -> tallies.Timeline:
        points, self.nr_points = self.points[: self.nr_points], 0
        return [(MODES[mode], slots // SLOTS_PER_CYCLE, done) for mode, slots, done in points]

    def take_sites(self) -> dict[int, Counter[str]]:
        """Returns and clears the counts by address. Site 0 collects code that has no site."""
        taken: dict[int, Counter[str]] = defaultdict(Counter)
        for site in self.sites[: self.nr_sites + 1] if self.nr_sites else ():
            if any(site.counts):
                taken[site.address].update(_count(SITE, site.counts))
                ctypes.memset(site.counts, 0, ctypes.sizeof(site.counts))
        return taken
