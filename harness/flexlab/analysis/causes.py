"""What each cause accounts for, where the published design falls short of its published gain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from flexlab.analysis import goals
from flexlab.analysis.comparison import Comparison
from flexlab.analysis.sections import Section
from flexlab.variants import PAPER

# Maps an experiment whose baseline is tuned beyond the papers' to one with an untuned baseline.
UNTUNED = {"atc11-fig7": "gap-nginx", "osdi10-fig14": "gap-mariadb"}


@dataclass(frozen=True)
class Shortfall:
    """A published gain that was missed, and its causes.

    `baseline` and `model` are the factors by which the speed-up rises without that cause, or None
    if that was not measured.
    """

    goal: goals.Goal
    found: Comparison
    baseline: float | None
    model: float | None

    @property
    def whole(self) -> float:
        return self.goal.goal / self.found.speed_up.value

    @property
    def rest(self) -> float:
        return self.whole / prod(filter(None, (self.baseline, self.model)))


def _baseline(found: Comparison, sections: Sequence[Section]) -> float | None:
    if not (name := UNTUNED.get(found.section.name)):
        return 1
    tuned = found.section.mean(found.against, found.point, found.metric)
    point = found.point | {"tuning": "plain"}
    for section in (s for s in sections if (s.name, s.place) == (name, found.section.place)):
        if tuned and (untuned := section.mean(found.against, point, found.metric)):
            return untuned / tuned
    return None


def collect(sections: Sequence[Section]) -> Iterator[Shortfall]:
    """Yields the published goals that the published design clearly misses.

    The model's part is bounded by the highest speed-up on another model of the papers' processor.
    """
    modelled = [s for s in sections if s.abilities.counts_cycles and s.is_papers and not s.label]
    modelled.sort(key=lambda section: section.rank, reverse=True)
    for goal in (goal for goal in goals.load() if goal.published):
        each = [found for section in modelled if (found := goal.in_section(section, PAPER))]
        if each and each[0].speed_up.bounds[1] < goal.goal:
            first, *others = (found.speed_up.value for found in each)
            model = max(others) / first if others else None
            yield Shortfall(goal, each[0], _baseline(each[0], modelled), model)
