"""The few speed-ups that a report opens with, however they fall."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from flexlab import variants
from flexlab.analysis import goals, labels
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.sections import Section
from flexlab.model.experiment import shipped
from flexlab.variants import OURS, PAPER


@dataclass
class Headline:
    work: str
    against: str
    published: float | None = None
    # The most telling first, and at most one from each backend.
    ours: list[Comparison] = field(default_factory=list)
    paper: list[Comparison] = field(default_factory=list)
    brief: bool = False


def outcome(found: Comparison, sections: Sequence[Section]) -> str:
    """A loss is never softened for want of an interval, and a gain has to survive its caveats."""
    if found.outcome == "unclear":
        return "loss in one run" if round(found.speed_up.value, 2) < 1 else "unclear, from one run"
    if found.outcome != "gain":
        return found.outcome
    if (found.with_nehalems_traps(sections) or 2) <= 1:
        return "gain only by the model's costly trap"
    return "doubtful gain" if found.caveats else "gain"


def _of_goal(goal: goals.Goal, sections: Sequence[Section], variant: str) -> list[Comparison]:
    best: dict[str, Comparison] = {}
    for found in filter(None, (goal.in_section(section, variant) for section in sections)):
        best.setdefault(found.section.backend, found)
    return list(best.values())


def _of_goals(sections: Sequence[Section]) -> Iterator[Headline]:
    for goal in (goal for goal in goals.load() if goal.headline):
        for edition in sorted({section.edition for section in sections}):
            own = [section for section in sections if section.edition == edition]
            first = OURS if goal.variant == PAPER else goal.variant
            ours, paper = (_of_goal(goal, own, variant) for variant in (first, PAPER))
            work, published = goal.work + f" ({edition})" * bool(edition), goal.published or None
            if ours or paper:
                yield Headline(work, goal.against, published and goal.goal, ours, paper, goal.brief)


def _of_section(section: Section) -> Iterator[Headline]:
    """The worst point and the best."""
    points = [point for point in section.points if section.is_best(point)]
    points = [point for point in points if point.get("mitigations") != "on"] or points
    for variant in section.variants:
        if variant == section.baseline or not variants.get(variant).uses_flexsc:
            continue
        found = [s for p in points if (s := compare(section, variant, p))]
        found.sort(key=lambda s: s.speed_up.value)
        edition = f" ({section.edition})" if section.edition else ""
        for each in found[:1] + found[1:][-1:]:
            work = f"{section.name}, {variant}, at {labels.point(each.point)}{edition}"
            sides = ([], [each]) if variant == PAPER else ([each], [])
            yield Headline(work, section.baseline, None, *sides)


def collect(sections: Sequence[Section]) -> list[Headline]:
    """Those of the speed goals, and of the user's own experiments.

    Emulated time is shown only if there is no other.
    """
    timed = [section for section in sections if section.abilities.gives_time]
    timed.sort(key=lambda section: section.rank, reverse=True)
    for among in ([section for section in timed if section.abilities.judges_time], timed):
        found = list(_of_goals(among))
        others = [section for section in among if not found or section.name not in shipped()]
        if found := found + [line for section in others for line in _of_section(section)]:
            return found
    return []
