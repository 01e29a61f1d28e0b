"""Estimates with 95% confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from scipy.stats import t as student

CONFIDENCE = 0.95
# How far out a simulator's single window can be. One has given 0.82 where eight gave 1.00.
ONE_WINDOW_ERROR = 0.2


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None if there are too few repeats

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval, or else as far as one window can be out."""
        ends = self.value * (1 - ONE_WINDOW_ERROR), self.value / (1 - ONE_WINDOW_ERROR)
        return self.interval or (min(ends), max(ends))

    def moved_to(self, value: float) -> "Estimate":
        """With an interval of the same relative width."""
        if not self.interval:
            return Estimate(value, None)
        scale = value / self.value
        return Estimate(value, (self.interval[0] * scale, self.interval[1] * scale))

    def to_the(self, power: int) -> "Estimate":
        ends = [end**power for end in self.interval or ()]
        return Estimate(self.value**power, (min(ends), max(ends)) if ends else None)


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
