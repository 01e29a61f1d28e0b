"""The tables of the speed goals, and of where a miss's cycles go."""

from collections.abc import Sequence
from dataclasses import replace

from flexlab.analysis import goals, labels
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.goals import Goal
from flexlab.analysis.sections import Section
from flexlab.report.tables import Rows, without_empty_columns

# Of the kernel's cycles, those that get a call made. `flexlab run --functions` counts them.
OVERHEADS = [f"profile_{name}_cycles" for name in ("entry", "scheduler", "flexsc")]

METHOD = (
    "Each is the variant's speed over its baseline's, by the rule of the headlines. The figure "
    "with Nehalem's traps takes out what a model's traps cost beyond those, and any traps to "
    "switch TLS."
)
MISSES = "Cycles and instructions are for each operation, on all of the server's cores."


def _by_hour(found: Comparison) -> str:
    """A shared machine can differ from hour to hour by more than from run to run."""
    hours = sorted({(sample.started or "")[:13] for sample in found.section.samples})
    figures = []
    for hour in hours if found.section.abilities.as_it_is and hours[1:] else ():
        then = [s for s in found.section.samples if (s.started or "").startswith(hour)]
        if part := compare(
            replace(found.section, samples=then), found.variant, found.point, found.against
        ):
            figures.append(labels.estimate(part.speed_up))
    return f"In {len(figures)} different hours: {'; '.join(figures)}." if figures[1:] else ""


def _cells(goal: Goal, found: Comparison | None, sections: Sequence[Section]) -> list[str]:
    if not found:
        backend = "host" if goal.real else "cyclesim"
        run = f"Run: flexlab run {goal.experiment} --backend {backend} --profile {goal.profile}"
        return ["", "", "", "", "", "not run", run]
    place, outcome = found.section.place, goals.outcome(goal, found, sections)
    if axis := goal.smallest:
        smallest = str(found.point[axis]) if found.speed_up.value > 1 else "none"
        return [place, "", smallest, "", "", outcome, "Of the values that were run."]
    corrected, mitigated = found.with_nehalems_traps(sections), found.mitigated
    return [
        *(place, labels.name(found.metric), labels.estimate(found.speed_up)),
        labels.number(corrected) if corrected else "",
        labels.number(mitigated.speed_up.value) if mitigated else "",
        *(outcome, _by_hour(found)),
    ]


def table(sections: Sequence[Section]) -> Rows:
    """Empty unless one of them has been measured."""
    found = [(goal, goals.decisive(goal, sections)) for goal in goals.load()]
    rows = [
        ["Work", "Variant", "Against", "Goal", "Set by", "Backend", "Measure", "Measured [95%]"]
    ]
    rows[0] += ["With Nehalem's traps", "With mitigations", "Outcome", "Note"]
    for goal, comparison in found if any(comparison for _, comparison in found) else ():
        start = [goal.work, goal.variant, goal.against, f"{goal.goal:g}"]
        source = "the papers" if goal.published else "us"
        rows.append([*start, source, *_cells(goal, comparison, sections)])
    return without_empty_columns(rows)


def _side(found: Comparison, variant: str) -> list[str]:
    def per_op(*names: str) -> float:
        return found.section.per_op(variant, found.point, *names)

    overheads, user, kernel = (
        [*map(per_op, OVERHEADS)],
        per_op("user_cycles"),
        per_op("kernel_cycles"),
    )
    whole, instructions = (
        per_op("elapsed_cycles"),
        per_op("user_instructions", "kernel_instructions"),
    )
    # Without a profile they are unknown, and stay in the kernel's work.
    known = overheads if any(overheads) else [None] * len(overheads)
    parts = [
        whole,
        user,
        kernel - sum(overheads),
        *known,
        max(whole - user - kernel, 0),
        instructions,
    ]
    ipc = instructions / (user + kernel) if user + kernel else 0
    return [variant, *("" if part is None else f"{part:,.0f}" for part in parts), f"{ipc:.2f}"]


def misses(sections: Sequence[Section]) -> Rows:
    rows = [["Work", "Variant", "Cycles", "User", "Kernel's work", *map(labels.name, OVERHEADS)]]
    rows[0] += ["Idle", "Instructions", "IPC"]
    every = ((goal, goals.decisive(goal, sections)) for goal in goals.load() if not goal.smallest)
    missed = {goal.work: found for goal, found in every if found and not goal.is_met(found)}
    for work, found in missed.items():
        if found.section.per_op(found.variant, found.point, "elapsed_cycles"):
            rows.append([f"{work} ({found.section.place})", *_side(found, found.against)])
            rows.append(["", *_side(found, found.variant)])
    return without_empty_columns(rows)
