"""The tables of the speed goals, and of where the cycles go when a goal is missed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from flexlab.analysis import goals, labels
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.goals import Goal
from flexlab.analysis.sections import Section
from flexlab.model.records import Sample
from flexlab.report.tables import Rows, without_empty_columns

# The kernel's overheads in getting a call made. `flexlab run --functions` counts them.
OVERHEADS = [f"profile_{name}_cycles" for name in ("entry", "scheduler", "flexsc")]

METHOD = (
    "Each is the variant's speed over its baseline's, by the rule of the headlines. For a latency "
    "it is the baseline's over the variant's."
)
MISSES = "Cycles and instructions are for each operation, on all of the server's cores."


def _hour(sample: Sample) -> str:
    return (sample.started or "").partition(":")[0]


def _by_hour(found: Comparison) -> str:
    """Lists the speed-up by hour, since a shared host varies more by hour than by run."""
    section, sides = found.section, (found.variant, found.point, found.against)
    hours = groupby(sorted(section.samples, key=_hour), _hour) if section.abilities.as_it_is else ()
    parts = (compare(replace(section, samples=list(then)), *sides) for _, then in hours)
    figures = [labels.estimate(part.speed_up) for part in parts if part]
    return f"In {len(figures)} different hours: {'; '.join(figures)}." if figures[1:] else ""


def _cells(goal: Goal, found: Comparison | None) -> list[str]:
    if not found:
        backend = "host" if goal.real else "cyclesim"
        run = f"Run: flexlab run {goal.experiment} --backend {backend} --profile {goal.profile}"
        return ["", "", "", "", "not run", run]
    cells = [found.section.place, labels.name(found.metric), labels.estimate(found.speed_up)]
    cells += [labels.number(found.mitigated.speed_up.value) if found.mitigated else ""]
    return [*cells, goals.outcome(goal, found), _by_hour(found)]


def table(sections: Sequence[Section]) -> Rows:
    """Returns the table of goals, which is empty unless one of them has been measured."""
    found = [(goal, goals.decisive(goal, sections)) for goal in goals.load()]
    rows = [["Work", "Variant", "Against", "Goal", "Set by", "Backend", "Measure"]]
    rows[0] += ["Measured [95%]", "With mitigations", "Outcome", "Note"]
    for goal, comparison in found if any(comparison for _, comparison in found) else ():
        start = [goal.work, goal.variant, goal.against, f"{goal.goal:g}"]
        source = "the papers" if goal.published else "us"
        rows.append([*start, source, *_cells(goal, comparison)])
    return without_empty_columns(rows)


def _side(found: Comparison, variant: str) -> list[str]:
    per_op = partial(found.section.per_op, variant, found.point)
    whole, user, kernel = (per_op(f"{part}_cycles") for part in ("elapsed", "user", "kernel"))
    instructions = per_op("user_instructions", "kernel_instructions")
    # Without a profile the overheads are unknown, and stay in the kernel's work.
    overheads = [per_op(name) if per_op(*OVERHEADS) else None for name in OVERHEADS]
    idle = max(whole - user - kernel, 0)
    parts = [whole, user, kernel - per_op(*OVERHEADS), *overheads, idle, instructions]
    ipc = instructions / (user + kernel) if user + kernel else 0
    return [variant, *("" if part is None else f"{part:,.0f}" for part in parts), f"{ipc:.2f}"]


def misses(sections: Sequence[Section]) -> Rows:
    rows = [["Work", "Variant", "Cycles", "User", "Kernel's work", *map(labels.name, OVERHEADS)]]
    rows[0] += ["Idle", "Instructions", "IPC"]
    every = ((goal, goals.decisive(goal, sections)) for goal in goals.load())
    missed = {
        goal.work: found for goal, found in every if found and found.speed_up.value < goal.goal
    }
    for work, found in missed.items():
        if found.section.per_op(found.variant, found.point, "elapsed_cycles"):
            rows.append([f"{work} ({found.section.place})", *_side(found, found.against)])
            rows.append(["", *_side(found, found.variant)])
    return without_empty_columns(rows)
