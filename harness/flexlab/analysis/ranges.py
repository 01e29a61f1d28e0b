"""Holds what was measured against a claim's range."""

import math
from collections.abc import Iterable, Sequence

from flexlab.model.experiment import Claim

AGREES, DIRECTION, DISAGREES = "agrees", "direction only", "disagrees"
INCONCLUSIVE = "inconclusive"

Interval = tuple[float, float]


def accepted(claim: Claim) -> Interval:
    """The published range with its tolerance. That of a ratio is a share of the gain."""
    origin = 1 if claim.relative else 0

    def widened(end: float | None, sign: int) -> float:
        return sign * math.inf if end is None else end + sign * claim.tolerance * abs(end - origin)

    return widened(claim.low, -1), widened(claim.high, 1)


def compare(claim: Claim, interval: Interval, assumed: bool = False) -> str:
    """Agreement takes the whole interval inside the accepted range.

    An interval that is `assumed`, not measured, says nothing while it overlaps that range.
    """
    (floor, ceiling), (low, high) = accepted(claim), interval
    if floor <= low and high <= ceiling:
        return AGREES
    clear = high < floor or ceiling < low
    same_side = (floor > 1 and low > 1) or (ceiling < 1 and high < 1)
    if claim.relative and same_side and (clear or not assumed):
        return DIRECTION
    return DISAGREES if clear else INCONCLUSIVE


def extreme(claim: Claim, intervals: Sequence[Interval], complete: bool) -> Interval:
    """Where the highest or the lowest point lies. One that was not run could lie beyond."""
    lows, highs = zip(*intervals, strict=True)
    if claim.take == "lowest":
        return min(lows) if complete else -math.inf, min(highs)
    return max(lows), max(highs) if complete else math.inf


def weakest(words: Iterable[str]) -> str:
    """The verdict on a claim whose parts must all hold."""
    return min(words, key=(DISAGREES, INCONCLUSIVE, DIRECTION, AGREES).index)
