"""The speed goals: whether each is met, and how far a miss could be mended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from flexlab.analysis import corrections, fairness
from flexlab.analysis.sections import Section
from flexlab.analysis.stats import Estimate
from flexlab.experiment import Axis, Grid, Name, Params
from flexlab.tomlfile import Table, read_toml
from flexlab.variants import OURS

# Of the kernel's cycles, those that get a call made. `flexlab run --functions` counts them.
OVERHEADS = [f"profile_{name}_cycles" for name in ("entry", "scheduler", "flexsc")]

# How the name of a goal for the published design ends. A headline shows both designs.
ON_A_THREAD = ", on a syscall thread"


class Goal(Table):
    work: str
    experiment: Name
    against: Name
    variant: Name = OURS
    where: Grid = Grid()
    # A speed-up, or with `smallest` the value of that parameter from which FlexSC should win.
    goal: float
    # The papers give that figure.
    published: bool = False
    # It is judged in busy cycles, which leave out the wait for the client.
    busy: bool = False
    # Unless another goal puts the same figure among the headlines.
    headline: bool = True
    # Which of the matching points decides.
    take: Literal["lowest", "highest"] = "lowest"
    smallest: Axis | None = None
    profile: Name = "quick"
    # An experiment whose counts on cachesim stand in, if no simulator has run this one.
    counted_by: Name | None = None


@dataclass(frozen=True)
class Comparison:
    goal: Goal
    section: Section
    point: Params

    def per_op(self, variant: str, *metrics: str) -> float:
        total = sum(self.section.mean(variant, self.point, metric) or 0 for metric in metrics)
        return total / (self.section.mean(variant, self.point, "ops") or 1)

    def both_modes(self, variant: str, count: str) -> float:
        return self.per_op(variant, f"user_{count}", f"kernel_{count}")

    @property
    def metric(self) -> str:
        return "busy_cycles_per_op" if self.goal.busy else "cycles_per_op"

    def cycles(self, variant: str) -> float:
        return self.section.mean(variant, self.point, self.metric) or 0

    @property
    def speed_up(self) -> float:
        """Zero unless both sides were measured."""
        ours = self.cycles(self.goal.variant)
        return self.cycles(self.goal.against) / ours if ours else 0

    @property
    def estimate(self) -> Estimate | None:
        ratio = self.section.ratio(self.goal.variant, self.point, self.metric, self.goal.against)
        return ratio.to_the(-1) if ratio else None

    @property
    def mitigated(self) -> float:
        return replace(self, point=self.point | {"mitigations": "on"}).speed_up

    @property
    def waits(self) -> bool:
        """Whether the server waits for its client, which brings any ratio close to 1."""
        baseline = self.section.valid(self.goal.against, self.point)
        return self.point.get("concurrency") == 1 or fairness.is_idle(baseline)

    @property
    def busy_speed_up(self) -> float | None:
        """Only where the server waits."""
        busy = (self.both_modes(side, "cycles") for side in (self.goal.against, self.goal.variant))
        return corrections.ratio(*busy) if self.waits and not self.goal.busy else None

    def with_nehalems_traps(self, sections: Sequence[Section]) -> float | None:
        sides = self.goal.variant, self.goal.against
        return corrections.speed_up(self.section, sections, self.point, *sides, self.metric)

    @property
    def met(self) -> bool:
        if self.goal.smallest:
            return self.speed_up > 1 and int(self.point[self.goal.smallest]) <= self.goal.goal
        return self.speed_up >= self.goal.goal


def load() -> list[Goal]:
    return [Goal.model_validate(g) for g in read_toml(Path(__file__).with_suffix(".toml"))["goals"]]


def comparisons(goal: Goal, section: Section, variant: str | None = None) -> list[Comparison]:
    return [
        Comparison(goal, section, point)
        for point in section.points
        if point.get("mitigations") == "off"
        and goal.where.contains(point)
        and section.is_best(point)
        and all(section.valid(side, point) for side in (variant or goal.variant, goal.against))
    ]


def decisive(goal: Goal, sections: Sequence[Section]) -> Comparison | None:
    """From the best backend that has counted its cycles."""
    for section in sorted(sections, key=lambda section: section.rank, reverse=True):
        if section.name != goal.experiment or not section.abilities.counts_cycles:
            continue
        if not (found := [c for c in comparisons(goal, section) if c.speed_up]):
            continue
        if (axis := goal.smallest) and (wins := [c for c in found if c.speed_up > 1]):
            return min(wins, key=lambda c: int(c.point[axis]))
        return (max if goal.take == "highest" else min)(found, key=lambda c: c.speed_up)
    return None


def outcome(found: Comparison, sections: Sequence[Section]) -> str:
    goal = found.goal
    if not found.met or goal.smallest:
        return "met" if found.met else "missed"
    if (fair := found.with_nehalems_traps(sections)) and fair < goal.goal:
        return "met only by the model's dear trap"
    if (busy := found.busy_speed_up) and busy < goal.goal:
        return "met only by the wait for the client"
    return (
        "met" if found.estimate and found.estimate.bounds[0] >= goal.goal else "too close to call"
    )


def ceiling(found: Comparison) -> tuple[float | None, float | None]:
    """The speed-up with a mechanism that costs nothing, and the IPC that would meet the goal."""
    ours = found.goal.variant
    base, mechanism = found.cycles(found.goal.against), found.per_op(ours, *OVERHEADS)
    idle = found.per_op(ours, "elapsed_cycles") - found.both_modes(ours, "cycles")
    idle *= not found.goal.busy
    # The wait for the client stays. Under load, idling is the design's own loss.
    waiting = idle if found.waits else 0
    allowed = base / found.goal.goal - waiting
    least = found.cycles(ours) - mechanism - (idle - waiting)
    needed = corrections.ratio(found.both_modes(ours, "instructions"), allowed)
    return corrections.ratio(base, least) if mechanism else None, needed
