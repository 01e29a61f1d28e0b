"""Estimates with 95% confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from scipy.stats import ttest_1samp, ttest_ind

# The relative error that is assumed of a single run, whose spread is unknown.
ONE_RUN_ERROR = 0.2
# How far a fresh start or the layout of the code moves a simulated figure, in 19 tries of 20. The
# windows of one run do not show that, so it is added to their interval.
RUN_TO_RUN = 0.02
# The same for a server on several cores. With no more clients than cores it is largest, since a
# thread keeps to its core for the whole run, and chance decides whether its interrupts come there.
ON_SEVERAL_CORES, WITH_FEW_CLIENTS = 0.03, 0.07
# Fewer pairs than this give a wider interval than the same figures do unpaired.
FEWEST_PAIRS = 3


@dataclass(frozen=True)
class Observed:
    """One side's values of one metric."""

    runs: Sequence[float]
    # What the interval comes from: the runs again, or their windows.
    observations: Sequence[float]
    # The repeat or window of each observation. Two sides with the same turns are paired.
    turns: Sequence[int] = ()
    # A relative error that the observations do not show, and which widens the interval.
    unseen: float = 0


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None if there are too few repeats

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval, or without one the range that ONE_RUN_ERROR allows a single run."""
        ends = self.value * (1 - ONE_RUN_ERROR), self.value / (1 - ONE_RUN_ERROR)
        return self.interval or (min(ends), max(ends))

    def to_the(self, power: int) -> "Estimate":
        ends = [end**power for end in self.interval or ()]
        return Estimate(self.value**power, (min(ends), max(ends)) if ends else None)


def run_to_run(cores: int, clients: int) -> float:
    if cores == 1 or not clients:
        return RUN_TO_RUN
    return ON_SEVERAL_CORES if clients > cores else WITH_FEW_CLIENTS


def _margin(first: Sequence[float], second: Sequence[float] = (0, 0)) -> float:
    """Half of the interval of the difference between their means, by Student or by Welch."""
    varying = [side for side in (first, second) if not math.isclose(min(side), max(side))]
    if not varying:
        return 0
    test = ttest_ind(*varying, equal_var=False) if varying[1:] else ttest_1samp(varying[0], 0)
    low, high = test.confidence_interval()
    return float(high - low) / 2


def mean(side: Observed) -> Estimate | None:
    if len(side.observations) < 2:
        return Estimate(fmean(side.runs), None) if side.runs else None
    centre = fmean(side.runs)
    margin = math.hypot(_margin(side.observations), side.unseen * centre)
    return Estimate(centre, (centre - margin, centre + margin))


def ratio(ours: Observed, base: Observed, may_pair: bool = True) -> Estimate | None:
    """The ratio of the runs' geometric means, with an interval on the logarithms."""
    if not ours.runs or not base.runs or min(*ours.runs, *base.runs) <= 0:
        return None
    # Rounding keeps floating-point error from moving a ratio that exactly meets a goal.
    value = float(f"{geometric_mean(ours.runs) / geometric_mean(base.runs):.12g}")
    if any(len(side.observations) < 2 or min(side.observations) <= 0 for side in (ours, base)):
        return Estimate(value, None)
    first, second = ([*map(math.log, side.observations)] for side in (ours, base))
    if may_pair and ours.turns == base.turns and len(set(ours.turns)) >= FEWEST_PAIRS:
        first, second = [a - b for a, b in zip(first, second, strict=True)], [0, 0]
    spread = math.exp(min(math.hypot(_margin(first, second), ours.unseen, base.unseen), 100))
    return Estimate(value, (value / spread, value * spread))
