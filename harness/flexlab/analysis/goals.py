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
    # Settings that the run must have had, for an experiment whose settings have changed.
    settings: dict[str, bool] = {}
    # The speed-up to reach.
    goal: float
    # The metric to compare, if not speed. A speed-up above 1 is still better.
    metric: Name | None = None
    # Whether the goal is a figure from the papers.
    published: bool = False
    # Whether the goal is judged on the host backend, and not in a simulator's cycles.
    real: bool = False
    # The title of the goal's row in the summary that opens the report and the README.
    brief: str = ""
    # Whether the goal is a headline. False if another goal already shows the same figure.
    headline: bool = True
    # Which of the matching points decides.
    take: Literal["lowest", "highest"] = "lowest"
    profile: Name = "quick"

    def in_section(self, section: Section, variant: str | None = None) -> Comparison | None:
        """Returns the comparison at the point that decides this goal, if the section has one."""
        if (section.name, section.abilities.as_it_is) != (self.experiment, self.real):
            return None
        if not self.settings.items() <= section.experiment.settings.items():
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
    """Returns the deciding comparison from the highest-ranked section that can judge the goal."""
    able = (s for s in sections if goal.real or s.abilities.counts_cycles)
    ranked = sorted(able, key=lambda section: section.rank, reverse=True)
    return next(filter(None, map(goal.in_section, ranked)), None)


def outcome(goal: Goal, found: Comparison) -> str:
    if found.speed_up.value < goal.goal:
        return "missed"
    return "met" if found.speed_up.bounds[0] >= goal.goal else "too close to call"
