"""Estimates with 95% confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from scipy.stats import t as student

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None if there are too few repeats


def _margin(squared_error: float, freedom: float) -> float:
    return float(student.ppf((1 + CONFIDENCE) / 2, freedom)) * math.sqrt(squared_error)


def mean(values: Sequence[float]) -> Estimate:
    centre = fmean(values)
    if len(values) < 2:
        return Estimate(centre, None)
    margin = _margin(variance(values) / len(values), len(values) - 1)
    return Estimate(centre, (centre - margin, centre + margin))


def ratio(values: Sequence[float], baseline: Sequence[float]) -> Estimate | None:
    """The ratio of geometric means, with Welch's interval on the logarithms."""
    if not values or not baseline or min(*values, *baseline) <= 0:
        return None
    groups = [[math.log(value) for value in group] for group in (values, baseline)]
    centre = fmean(groups[0]) - fmean(groups[1])
    if min(map(len, groups)) < 2:
        return Estimate(math.exp(centre), None)

    errors = [variance(group) / len(group) for group in groups]
    spread = sum(error**2 / (len(group) - 1) for error, group in zip(errors, groups, strict=True))
    margin = _margin(sum(errors), sum(errors) ** 2 / spread) if spread else 0
    return Estimate(math.exp(centre), (math.exp(centre - margin), math.exp(centre + margin)))
