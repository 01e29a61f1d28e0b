"""The speed goals, and the point that decides each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Grid, Name
from flexlab.model.tomlfile import Table, read_toml
from flexlab.variants import OURS


class Goal(Table):
    work: str
    experiment: Name
    against: Name
    variant: Name = OURS
    where: Grid = Grid()
    # The speed-up.
    goal: float
    # What is compared, if not speed. Above 1 is better all the same.
    metric: Name | None = None
    # The papers give that figure.
    published: bool = False
    # It is judged on the host backend, and not in a simulator's cycles.
    real: bool = False
    # Its row in the summary that opens the report and the README.
    brief: str = ""
    # Unless another goal puts the same figure among the headlines.
    headline: bool = True
    # Which of the matching points decides.
    take: Literal["lowest", "highest"] = "lowest"
    profile: Name = "quick"

    def in_section(self, section: Section, variant: str | None = None) -> Comparison | None:
        """At the point that decides it."""
        if (section.name, section.abilities.as_it_is) != (self.experiment, self.real):
            return None
        variant = variant or self.variant
        found = [
            comparison
            for point in section.points
            if self.where.contains(point) and section.is_best(point)
            if self.real or point.get("mitigations") == "off"
            if (comparison := compare(section, variant, point, self.against, self.metric))
        ]
        pick = max if self.take == "highest" else min
        return pick(found, key=lambda c: c.speed_up.value, default=None)


def load() -> list[Goal]:
    return [Goal.model_validate(g) for g in read_toml(Path(__file__).with_suffix(".toml"))["goals"]]


def decisive(goal: Goal, sections: Sequence[Section]) -> Comparison | None:
    """From the best backend that can judge it."""
    able = (s for s in sections if goal.real or s.abilities.counts_cycles)
    ranked = sorted(able, key=lambda section: section.rank, reverse=True)
    return next(filter(None, map(goal.in_section, ranked)), None)


def outcome(goal: Goal, found: Comparison) -> str:
    if found.speed_up.value < goal.goal:
        return "missed"
    return "met" if found.speed_up.bounds[0] >= goal.goal else "too close to call"
