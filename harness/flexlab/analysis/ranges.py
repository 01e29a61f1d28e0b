"""A claim's range of points and of values, and how a measured interval compares with them."""

import math
from collections.abc import Iterable, Sequence

from flexlab.analysis import labels
from flexlab.analysis.sections import BEST
from flexlab.model.experiment import Claim, Experiment, Params, varied

AGREES, DIRECTION, DISAGREES = "agrees", "direction only", "disagrees"
INCONCLUSIVE = "inconclusive"
NAMED = 2

Interval = tuple[float, float]


def domain(experiment: Experiment, claim: Claim) -> list[Params]:
    """The full profile's points, and any value that the claim names and that profile lacks."""
    points = [p for p in experiment.points(experiment.profile("full")) if claim.is_about(p)]
    points = points or [p for p in experiment.all_points() if claim.is_about(p)]
    for name, values in claim.where.values().items():
        lacking = [v for v in values if all(point.get(name) != v for point in points)]
        points += [point | {name: value} for point in points[:1] for value in lacking]
    if best_of := experiment.figure.best_of:
        points = [point | {best_of: BEST} for point in points]
    return [dict(items) for items in dict.fromkeys(tuple(sorted(p.items())) for p in points)]


def is_universal(claim: Claim) -> bool:
    """Whether a claim is about every point ("leads from 64 connections"), not just the best."""
    unbounded = claim.high if claim.take == "lowest" else claim.low
    return claim.take == "every" or unbounded is None


def describe_missing(missing: Sequence[Params], points: Sequence[Params]) -> str:
    shown = varied(list(points))
    names = [labels.point({k: v for k, v in p.items() if k in shown}) for p in missing[:NAMED]]
    more = f"; and {len(missing) - NAMED} more" if len(missing) > NAMED else ""
    return f"It is about {len(points)} points, and lacks a fair run at {'; '.join(names)}{more}."


def accepted(claim: Claim) -> Interval:
    """Returns the published range widened by its tolerance: for a ratio, a share of the gain."""
    origin = 1 if claim.relative else 0

    def widened(end: float | None, sign: int) -> float:
        return sign * math.inf if end is None else end + sign * claim.tolerance * abs(end - origin)

    return widened(claim.low, -1), widened(claim.high, 1)


def compare(claim: Claim, interval: Interval, assumed: bool = False) -> str:
    """Returns the verdict on an interval, which agrees only if it is inside the accepted range.

    An interval that is `assumed`, not measured, is inconclusive while it partly overlaps the range.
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
    """Returns the interval of the highest or lowest point, open-ended if points are missing."""
    lows, highs = zip(*intervals, strict=True)
    if claim.take == "lowest":
        return min(lows) if complete else -math.inf, min(highs)
    return max(lows), max(highs) if complete else math.inf


def weakest(words: Iterable[str]) -> str:
    """The verdict on a claim whose parts must all hold."""
    return min(words, key=(DISAGREES, INCONCLUSIVE, DIRECTION, AGREES).index)
