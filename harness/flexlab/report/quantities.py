"""The quantities that a panel draws on its y axis, and their published values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from flexlab import metrics
from flexlab.analysis import labels
from flexlab.analysis.comparison import compare, spoiling
from flexlab.analysis.sections import Section
from flexlab.analysis.stats import Estimate
from flexlab.model.experiment import Claim, Params

Form = Literal["value", "ratio", "loss"]


def _power(stated: str, drawn: str) -> int:
    """Returns the exponent that turns a ratio of `stated` into one of `drawn`, or 0 if none."""
    pair = metrics.get(stated), metrics.get(drawn)
    alike = stated.replace("_cpi", "_ipc") == drawn.replace("_cpi", "_ipc")
    return pair[0].power * pair[1].power if alike or all(each.is_speed for each in pair) else 0


@dataclass(frozen=True)
class Quantity:
    """A metric as it is drawn: its value, or its ratio or percentage loss against the baseline."""

    section: Section
    metric: str
    form: Form = "value"

    @property
    def variants(self) -> list[str]:
        section = self.section
        return [v for v in section.variants if self.form == "value" or v != section.baseline]

    @property
    def label(self) -> str:
        if self.form == "ratio":
            is_cost = metrics.get(self.metric).better == "lower"
            return f"Ratio to {self.section.baseline}" + " (lower is better)" * is_cost
        return labels.name(self.metric) + " lost (%)" * (self.form == "loss")

    def _shown(self, *ratios: float) -> list[float]:
        return sorted(100 * (1 - ratio) if self.form == "loss" else ratio for ratio in ratios)

    def at(self, variant: str, point: Params) -> Estimate | None:
        section = self.section
        if self.form == "value":
            return section.estimate(variant, point, self.metric)
        if not (found := compare(section, variant, point, None, self.metric)):
            return None
        ratio = found.ratio
        low, value, high = self._shown(ratio.value, *(ratio.interval or [ratio.value] * 2))
        return Estimate(value, (low, high))

    def is_fair(self, variant: str, point: Params) -> bool:
        exact = metrics.get(self.metric).needs == "nothing"
        return exact or not spoiling(self.section.caveats(variant, point), self.metric)

    def claims(self, point: Params) -> Iterator[tuple[Claim, list[float]]]:
        """Yields the claims that state a ratio or a range of ratios here, with their two ends."""
        judged = self.form != "value" and self.section.is_best(point)
        for claim in self.section.experiment.claims if judged else ():
            power = _power(claim.metric, self.metric)
            if power and claim.relative and claim.low and claim.high and claim.is_about(point):
                yield claim, self._shown(claim.low**power, claim.high**power)

    def _claimed_value(self, variant: str, point: Params) -> float | None:
        for claim in self.section.experiment.claims:
            exact = not claim.relative and claim.low == claim.high and claim.metric == self.metric
            if exact and variant in claim.variants and claim.is_about(point):
                return claim.low
        return None

    def published(self, variant: str, point: Params) -> float | None:
        experiment = self.section.experiment
        value, base = (
            experiment.published_value(name, point, self.metric)
            for name in (variant, self.section.baseline)
        )
        if self.form == "value":
            return value if value is not None else self._claimed_value(variant, point)
        if value and base:
            return self._shown(value / base)[0]
        stated = (ends for claim, ends in self.claims(point) if variant in claim.variants)
        return next((low for low, high in stated if low == high), None)

    def heights(self, observed: bool = True) -> list[float]:
        """Returns the heights for the axis to hold: observations if `observed`, or else means."""
        found: list[float] = []
        for point in self.section.points:
            found += [end for _, ends in self.claims(point) for end in ends]
            for variant in self.variants:
                found += filter(None, [self.published(variant, point)])
                if self.form == "value" and observed:
                    found += self.section.observed(variant, point, self.metric).observations
                elif estimate := self.at(variant, point):
                    found.append(estimate.value)
        return found
