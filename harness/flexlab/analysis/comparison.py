"""Compares a variant with its baseline at one point. Every ratio in a report comes from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from flexlab import metrics
from flexlab.analysis import stats
from flexlab.analysis.sections import Section
from flexlab.analysis.stats import Estimate
from flexlab.model.caveats import PACING, Caveat
from flexlab.model.experiment import Params

Outcome = Literal["no verdict", "unclear", "no clear difference", "loss", "gain"]
# Metrics that a slow client cannot distort: they leave idle time out, or measure it.
UNPACED = ("busy_cycles_per_op", "cpu_ns_per_op", "server_busy_us_per_op", "server_idle")
PACING_CODES = {caveat.code for caveat in PACING}


@dataclass(frozen=True)
class Comparison:
    section: Section
    variant: str
    base: Section  # the baseline's section: `section` itself, unless two builds are compared
    against: str
    point: Params
    metric: str
    ratio: Estimate  # the variant's value of the metric over the baseline's

    @property
    def speed_up(self) -> Estimate:
        """The ratio, inverted if need be so that above 1 is better."""
        return self.ratio.to_the(metrics.get(self.metric).power)

    @property
    def in_busy_time(self) -> bool:
        return self.metric in UNPACED

    @property
    def caveats(self) -> list[Caveat]:
        """The caveats that make this comparison unfair."""
        builds = [self.section] if self.base is self.section else [self.base, self.section]
        found = (c for each in builds for c in each.caveats(self.variant, self.point, self.against))
        return spoiling(list(dict.fromkeys(found)), self.metric)

    @property
    def mitigated(self) -> "Comparison | None":
        """This comparison with mitigations on. None under emulation, which inflates their cost."""
        point = self.point | {"mitigations": "on"}
        if point == self.point or not metrics.get(self.metric).decided_by(self.section.abilities):
            return None
        return compare(self.section, self.variant, point, self.against, self.metric)

    @property
    def outcome(self) -> Outcome:
        (low, high), able = self.speed_up.bounds, self.section.abilities
        if not metrics.get(self.metric).decided_by(able):
            return "no verdict"
        if not self.ratio.interval and (low <= 1 <= high or not able.runs_once):
            return "unclear"
        return "loss" if high < 1 else "gain" if low > 1 else "no clear difference"


def spoiling(caveats: Sequence[Caveat], metric: str) -> list[Caveat]:
    return [c for c in caveats if c.spoils and not (metric in UNPACED and c.code in PACING_CODES)]


def _measures(base: Section, against: str, point: Params) -> list[str]:
    """Returns the metrics to compare speed by, in order of preference.

    Busy time comes first where throughput would reflect the client or another program.
    """
    in_cycles = base.abilities.counts_cycles
    busy = ["busy_cycles_per_op" if in_cycles else "cpu_ns_per_op"]
    is_paced = base.abilities.as_it_is or base.is_idle(against, point)
    return busy * is_paced + ["cycles_per_op" if in_cycles else "ops_per_s"]


def compare(
    section: Section,
    variant: str,
    point: Params,
    against: str | None = None,
    metric: str | None = None,
    base: Section | None = None,
) -> Comparison | None:
    """Compares a variant with `against`, or returns None unless both were measured.

    The defaults are the section's own baseline, and a metric of speed.
    """
    base, against = base or section, against or section.baseline
    for name in [metric] if metric else _measures(base, against, point):
        ours, theirs = section.observed(variant, point, name), base.observed(against, point, name)
        # The runs of two builds were not interleaved, so only their windows can be paired.
        if ratio := stats.ratio(ours, theirs, may_pair=base is section or base.abilities.runs_once):
            return Comparison(section, variant, base, against, point, name, ratio)
    return None
