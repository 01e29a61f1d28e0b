"""The few speed-ups that a report opens with, however they fall."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from flexlab import metrics, variants
from flexlab.analysis import corrections, fairness, goals, labels
from flexlab.analysis.sections import Section
from flexlab.analysis.stats import Estimate
from flexlab.experiment import Params, shipped
from flexlab.variants import OURS, PAPER


@dataclass(frozen=True)
class SpeedUp:
    section: Section
    variant: str
    against: str
    point: Params
    metric: str
    estimate: Estimate

    @property
    def in_busy_time(self) -> bool:
        return self.metric == self.section.busy_metric

    @property
    def caveats(self) -> list[str]:
        found = self.section.caveats(self.variant, self.point, self.against)
        return [c for c in found if not (self.in_busy_time and c == fairness.UNSATURATED)]

    @property
    def mitigated(self) -> "SpeedUp | None":
        """Emulation makes page-table isolation many times too dear."""
        point = self.point | {"mitigations": "on"}
        if point == self.point or not self.section.abilities.judges_time:
            return None
        return speed_up(self.section, self.variant, self.against, point)

    def with_nehalems_traps(self, sections: Sequence[Section]) -> float | None:
        sides = self.variant, self.against
        return corrections.speed_up(self.section, sections, self.point, *sides, self.metric)

    def outcome(self, sections: Sequence[Section]) -> str:
        (low, high), able = self.estimate.bounds, self.section.abilities
        if not able.judges_time:
            return "no verdict"
        if not self.estimate.interval and not able.runs_once:
            return "unclear, from one repeat"
        if low <= 1 <= high:
            # A loss is never softened for want of an interval.
            lost = not self.estimate.interval and round(self.estimate.value, 2) < 1
            return "loss in one window" if lost else "no clear difference"
        if high < 1:
            return "loss"
        corrected = self.with_nehalems_traps(sections)
        if corrected and corrected <= 1:
            return "gain only by the model's dear trap"
        return "doubtful gain" if self.caveats else "gain"


@dataclass
class Headline:
    work: str
    against: str
    published: float | None = None
    # The most telling first, and at most one from each backend.
    ours: list[SpeedUp] = field(default_factory=list)
    paper: list[SpeedUp] = field(default_factory=list)


def speed_up(section: Section, variant: str, against: str, point: Params) -> SpeedUp | None:
    """In busy time where the baseline waits for its client."""
    idle = fairness.is_idle(section.valid(against, point))
    for metric in [section.busy_metric] * idle + [section.speed_metric]:
        if ratio := section.ratio(variant, point, metric, against):
            estimate = ratio.to_the(metrics.get(metric).power)
            return SpeedUp(section, variant, against, point, metric, estimate)
    return None


def _of_goal(goal: goals.Goal, sections: Sequence[Section], variant: str) -> list[SpeedUp]:
    best: dict[str, SpeedUp] = {}
    for section in sections:
        points = (each.point for each in goals.comparisons(goal, section, variant))
        found = [s for point in points if (s := speed_up(section, variant, goal.against, point))]
        if found:
            pick = max if goal.take == "highest" else min
            best.setdefault(section.backend, pick(found, key=lambda s: s.estimate.value))
    return list(best.values())


def _of_goals(sections: Sequence[Section]) -> Iterator[Headline]:
    editions = sorted({section.edition for section in sections})
    for goal in (goal for goal in goals.load() if goal.headline and not goal.smallest):
        for edition in editions:
            own = [s for s in sections if (s.name, s.edition) == (goal.experiment, edition)]
            first = OURS if goal.variant == PAPER else goal.variant
            ours, paper = (_of_goal(goal, own, variant) for variant in (first, PAPER))
            work = goal.work.removesuffix(goals.ON_A_THREAD)
            work += f" ({edition})" if edition else ""
            if ours or paper:
                yield Headline(
                    work, goal.against, goal.goal if goal.published else None, ours, paper
                )


def _of_section(section: Section) -> Iterator[Headline]:
    """The worst point and the best."""
    points = [point for point in section.points if section.is_best(point)]
    points = [point for point in points if point.get("mitigations") != "on"] or points
    for variant in section.variants:
        if variant == section.baseline or not variants.get(variant).uses_flexsc:
            continue
        found = [s for p in points if (s := speed_up(section, variant, section.baseline, p))]
        found.sort(key=lambda s: s.estimate.value)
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
