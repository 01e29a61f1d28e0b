"""The speed goals: whether each is met, and for a miss, where the cycles go."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flexlab.experiment import Axis, Grid, Name, Params
from flexlab.report import corrections, labels
from flexlab.report.sections import Section
from flexlab.report.tables import Rows, without_empty_columns
from flexlab.tomlfile import Table, read_toml

OURS = "flexsc"
# Of the kernel's cycles, those that get a call made. `flexlab run --functions` counts them.
OVERHEADS = {"entry": "Entry and exit", "scheduler": "Scheduler", "flexsc": "FlexSC"}
COUNTED = {"instructions": "instructions", "l1i_misses": "L1i misses", "l2_misses": "L2 misses"}

METHOD = (
    "Each is the rate of flexsc over its baseline's, in gem5's cycles with mitigations off, from "
    "one short deterministic run of each side. gem5's traps cost too much, and it traps to switch "
    "TLS. The figure with Nehalem's traps takes both out."
)
MISSES = (
    "Cycles and instructions are for each operation, on all of the server's cores. The ceiling is "
    "the speed-up if entry and exit, the scheduler and FlexSC's own kernel code took no time at "
    "all, and no core idled under load. The IPC needed is that at which FlexSC's instructions "
    "would meet the goal."
)


class Goal(Table):
    work: str
    experiment: Name
    against: Name
    where: Grid = Grid()
    # A speed-up, or with `smallest` the value of that parameter from which FlexSC should win.
    goal: float
    smallest: Axis | None = None
    profile: Name = "quick"
    # An experiment whose counts on cachesim stand in, if gem5 has not run this one.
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

    def cycles(self, variant: str) -> float:
        return self.section.mean(variant, self.point, "cycles_per_op") or 0

    @property
    def speed_up(self) -> float:
        """Zero unless both sides were measured."""
        return self.cycles(self.goal.against) / ours if (ours := self.cycles(OURS)) else 0

    @property
    def met(self) -> bool:
        if self.goal.smallest:
            return self.speed_up > 1 and int(self.point[self.goal.smallest]) <= self.goal.goal
        return self.speed_up >= self.goal.goal


def load() -> list[Goal]:
    return [Goal.model_validate(g) for g in read_toml(Path(__file__).with_suffix(".toml"))["goals"]]


def _comparisons(goal: Goal, sections: Sequence[Section], name: str, on: str) -> list[Comparison]:
    return [
        Comparison(goal, section, point)
        for section in sections
        if (section.name, section.backend) == (name, on)
        for point in section.points
        if point.get("mitigations") == "off"
        and goal.where.contains(point)
        and section.is_best(point)
        and all(section.valid(variant, point) for variant in (OURS, goal.against))
    ]


def _decisive(goal: Goal, sections: Sequence[Section]) -> Comparison | None:
    found = [c for c in _comparisons(goal, sections, goal.experiment, "gem5") if c.speed_up]
    if (axis := goal.smallest) and (wins := [c for c in found if c.speed_up > 1]):
        return min(wins, key=lambda c: int(c.point[axis]))
    return max(found, key=lambda c: c.speed_up, default=None)


def _why_not(goal: Goal, sections: Sequence[Section]) -> str:
    why = "gem5 has not run it."
    for counted in _comparisons(goal, sections, goal.counted_by or "", "cachesim"):
        figures = (
            f"{labels.number(counted.both_modes(OURS, count))} {name} against "
            f"{labels.number(counted.both_modes(goal.against, count))}"
            for count, name in COUNTED.items()
        )
        why += f" On cachesim an operation takes {', '.join(figures)}."
    return f"{why} Run: flexlab run {goal.experiment} --backend gem5 --profile {goal.profile}"


def _outcome(found: Comparison, sections: Sequence[Section]) -> list[str]:
    goal, outcome = found.goal, "met" if found.met else "missed"
    if goal.smallest:
        smallest = str(found.point[goal.smallest]) if found.speed_up > 1 else "none"
        return [smallest, "", "", outcome, "Of the values that were run."]
    fair = corrections.speed_up(found.section, sections, found.point, OURS, goal.against)
    if found.met and fair and fair < goal.goal:
        outcome = "met only by the model's dear trap"
    mitigated = replace(found, point=found.point | {"mitigations": "on"}).speed_up
    figures = [labels.number(value) if value else "" for value in (found.speed_up, fair, mitigated)]
    if found.point.get("concurrency") != 1:
        return [*figures, outcome, ""]
    # One connection leaves the server idle, which brings any ratio close to 1.
    busy = found.both_modes(goal.against, "cycles") / found.both_modes(OURS, "cycles")
    if found.met and busy < goal.goal:
        outcome = "met only by the wait for the client"
    return [*figures, outcome, f"In busy cycles alone it is {labels.number(busy)}."]


def table(sections: Sequence[Section]) -> Rows:
    """Empty unless gem5 has measured one of them."""
    found = [(goal, _decisive(goal, sections)) for goal in load()]
    if not any(comparison for _, comparison in found):
        return []
    rows = [["Work", "Against", "Goal", "Measured", "With Nehalem's traps", "With mitigations"]]
    rows[0] += ["Outcome", "Note"]
    for goal, comparison in found:
        not_run = ["", "", "", "not run", _why_not(goal, sections)]
        cells = _outcome(comparison, sections) if comparison else not_run
        rows.append([goal.work, goal.against, f"{goal.goal:g}", *cells])
    return without_empty_columns(rows)


def _side(found: Comparison, variant: str) -> list[str]:
    overheads = [found.per_op(variant, f"profile_{name}_cycles") for name in OVERHEADS]
    user, kernel = (found.per_op(variant, f"{mode}_cycles") for mode in ("user", "kernel"))
    idle = max(found.per_op(variant, "elapsed_cycles") - user - kernel, 0)
    instructions = found.both_modes(variant, "instructions")
    parts = [found.cycles(variant), user, kernel - sum(overheads), *overheads, idle, instructions]
    return [variant, *(f"{part:,.0f}" for part in parts), f"{instructions / (user + kernel):.2f}"]


def _ceiling(found: Comparison) -> list[str]:
    base = found.cycles(found.goal.against)
    mechanism = found.per_op(OURS, *(f"profile_{name}_cycles" for name in OVERHEADS))
    idle = found.per_op(OURS, "elapsed_cycles") - found.both_modes(OURS, "cycles")
    # At one connection the wait for the client stays. Under load, idling is the design's own loss.
    waiting = idle if found.point.get("concurrency") == 1 else 0
    allowed = base / found.goal.goal - waiting
    least = found.cycles(OURS) - mechanism - (idle - waiting)
    needed = found.both_modes(OURS, "instructions") / allowed if allowed > 0 else None
    return [
        labels.number(base / least) if mechanism else "",
        f"{needed:.2f}" if needed and not found.goal.smallest else "",
    ]


def misses(sections: Sequence[Section]) -> Rows:
    rows = [["Work", "Variant", "Cycles", "User", "Kernel's work", *OVERHEADS.values(), "Idle"]]
    rows[0] += ["Instructions", "IPC", "Ceiling", "IPC needed"]
    for goal in load():
        if not (found := _decisive(goal, sections)) or found.met:
            continue
        work = goal.work
        if goal.smallest:
            found = replace(found, point=found.point | {goal.smallest: int(goal.goal)})
            work += f", at {goal.goal:g}"
        if all(found.per_op(variant, "elapsed_cycles") for variant in (goal.against, OURS)):
            rows.append([work, *_side(found, goal.against), "", ""])
            rows.append(["", *_side(found, OURS), *_ceiling(found)])
    return without_empty_columns(rows)
