"""The few speed-ups that a report opens with, whether they are gains or losses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flexlab import variants
from flexlab.analysis import goals, labels
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.sections import Section
from flexlab.model.experiment import shipped
from flexlab.variants import OURS, PAPER, USER


@dataclass(frozen=True)
class Headline:
    """The speed-ups of one workload on one backend and machine."""

    work: str
    # Comparisons by variant. The key OURS holds whichever variant the line is about.
    found: dict[str, Comparison]
    published: float | None = None
    # The title of the headline's row in the summary, if it has one.
    brief: str = ""

    @property
    def first(self) -> Comparison:
        return next(iter(self.found.values()))


def outcome(found: Comparison) -> str:
    """Words an outcome. A loss stands without an interval, and caveats make a gain doubtful."""
    if found.outcome == "unclear":
        return "loss in one run" if round(found.speed_up.value, 2) < 1 else "unclear, from one run"
    return "doubtful gain" if found.outcome == "gain" and found.caveats else found.outcome


def _of_goal(goal: goals.Goal, sections: Sequence[Section]) -> Iterator[Headline]:
    columns = {OURS: OURS if goal.variant == PAPER else goal.variant, PAPER: PAPER}
    columns |= {} if goal.real else {USER: USER}
    places: dict[str, dict[str, Comparison]] = {}
    for section in sections:
        for column, variant in columns.items():
            if found := goal.in_section(section, variant):
                places.setdefault(section.place, {}).setdefault(column, found)
    lines = [
        Headline(goal.work, each, goal.goal * goal.published, "" if rank else goal.brief)
        for rank, each in enumerate(places.values())
    ]
    # A backend or machine that measured fewer points may have missed the worst. So it is shown only
    # if it has the point that decided the first line.
    return (line for line in lines if lines[0].first.point in line.first.section.points)


def _of_section(section: Section) -> Iterator[Headline]:
    """Yields the worst and the best point of each variant that uses FlexSC."""
    points = [point for point in section.points if section.is_best(point)]
    points = [point for point in points if point.get("mitigations") != "on"] or points
    for variant in section.variants:
        if variant == section.baseline or not variants.get(variant).uses_flexsc:
            continue
        found = [s for p in points if (s := compare(section, variant, p))]
        found.sort(key=lambda s: s.speed_up.value)
        for each in found[:1] + found[1:][-1:]:
            work = f"{section.name}, {variant}, at {labels.point(each.point)}"
            yield Headline(work, {PAPER if variant == PAPER else OURS: each})


def collect(sections: Sequence[Section]) -> list[Headline]:
    """Returns the headlines of the speed goals and of the user's own experiments.

    The highest-ranked section comes first. Emulated time is shown only if there is no other.
    """
    timed = [section for section in sections if section.abilities.gives_time]
    timed.sort(key=lambda section: section.rank, reverse=True)
    for among in ([section for section in timed if section.abilities.judges_time], timed):
        found = [line for goal in goals.load() if goal.headline for line in _of_goal(goal, among)]
        others = [section for section in among if not found or section.name not in shipped()]
        if found := found + [line for section in others for line in _of_section(section)]:
            return found
    return []


def of_usual_builds(sections: Sequence[Section], real: bool) -> list[Headline]:
    """Returns the headlines of unlabelled builds: the host backend's if `real`, else the rest."""
    timed = [section for section in sections if section.abilities.judges_time and not section.label]
    return collect([section for section in timed if section.abilities.as_it_is == real])
