"""What each cause accounts for, where the published design falls short of its published gain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from flexlab.analysis import goals
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params
from flexlab.variants import PAPER

# By the experiment that they explain: one whose baseline is set up as the papers' was, and one
# that makes the other choice where the papers do not say what their load did.
UNTUNED = {"atc11-fig7": "gap-nginx", "osdi10-fig11": "gap-apache"}
OTHER_LOAD = {"osdi10-fig11": "gap-apache-keep-alive"}


@dataclass(frozen=True)
class Shortfall:
    """Each cause is the factor by which the speed-up rises without it, or None if unmeasured."""

    goal: goals.Goal
    found: Comparison
    baseline: float | None
    load: float | None
    model: float | None

    @property
    def whole(self) -> float:
        return self.goal.goal / self.found.speed_up.value

    @property
    def rest(self) -> float:
        return self.whole / prod(filter(None, (self.baseline, self.load, self.model)))


def _beside(
    found: Comparison, names: dict[str, str], sections: Sequence[Section]
) -> Iterator[tuple[Section, Params]]:
    """The same point of the experiment that explains it, on the same backend and machine."""
    wanted = names.get(found.section.name), found.section.place
    for section in (each for each in sections if (each.name, each.place) == wanted):
        yield from ((section, p) for p in section.points if p.items() >= found.point.items())


def _baseline(found: Comparison, sections: Sequence[Section]) -> float | None:
    tuned = found.section.mean(found.against, found.point, found.metric)
    for section, point in _beside(found, UNTUNED, sections):
        if tuned and (untuned := section.mean(found.against, point, found.metric)):
            return untuned / tuned
    return None


def _load(found: Comparison, sections: Sequence[Section]) -> float | None:
    others = (compare(each, PAPER, point) for each, point in _beside(found, OTHER_LOAD, sections))
    return next((other.speed_up.value / found.speed_up.value for other in others if other), None)


def collect(sections: Sequence[Section]) -> Iterator[Shortfall]:
    """Of the models of the papers' processor, the one that gives the most bounds their part."""
    modelled = [s for s in sections if s.abilities.counts_cycles and s.is_papers and not s.label]
    modelled.sort(key=lambda section: section.rank, reverse=True)
    for goal in (goal for goal in goals.load() if goal.published):
        each = [found for section in modelled if (found := goal.in_section(section, PAPER))]
        if each and each[0].speed_up.bounds[1] < goal.goal:
            first, *others = (found.speed_up.value for found in each)
            model = max(others) / first if others else None
            yield Shortfall(
                goal, each[0], _baseline(each[0], modelled), _load(each[0], modelled), model
            )
