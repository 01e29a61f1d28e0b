"""Why a comparison may say little about the server."""

from collections.abc import Collection, Sequence
from statistics import fmean

from flexlab.records import Sample

MAX_BASELINE_IDLE = 0.05
# Beyond this a table says that a core spun. It counts as used, so the comparison stands.
MAX_SPIN_SHARE = 0.05
UNSATURATED = "baseline not saturated"


def is_idle(samples: Sequence[Sample]) -> bool:
    idle = [s.metrics["server_idle"] for s in samples if "server_idle" in s.metrics]
    return bool(idle) and fmean(idle) >= MAX_BASELINE_IDLE


def spins(samples: Sequence[Sample]) -> bool:
    return any(sample.metrics.get("spin_share", 0) > MAX_SPIN_SHARE for sample in samples)


def of_runs(ours: Sequence[Sample], baseline: Sequence[Sample]) -> set[str]:
    flags = {flag for sample in (*ours, *baseline) for flag in sample.flags}
    return flags | ({UNSATURATED} if is_idle(baseline) else set())


def of_best(variant: str, name: str, best: int | str, tried: Collection[int | str]) -> set[str]:
    """A better value may lie beyond the end of a sweep. Names have no end, nor is any below 1."""
    if len(tried) == 1:
        return {f"only one value of {name} was run"}
    numbers = [value for value in tried if isinstance(value, int)]
    if isinstance(best, int) and best != 1 and best in (min(numbers), max(numbers)):
        return {f"{variant}'s best {name}, {best}, is at an end of its sweep"}
    return set()
