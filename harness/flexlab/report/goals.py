"""The tables of the speed goals, and of where a miss's cycles go."""

from collections.abc import Sequence
from dataclasses import replace

from flexlab.analysis import goals, labels
from flexlab.analysis.goals import Comparison, Goal, load
from flexlab.analysis.sections import Section
from flexlab.analysis.verdicts import Offered
from flexlab.report.tables import Rows, without_empty_columns
from flexlab.variants import OURS

OVERHEADS = {name.split("_")[1]: labels.name(name) for name in goals.OVERHEADS}
COUNTED = {"instructions": "instructions", "l1i_misses": "L1i misses", "l2_misses": "L2 misses"}

METHOD = (
    "Each is the rate of our design, flexsc, over its baseline's, in a simulator's cycles with "
    "mitigations off. On a syscall thread the variant is flexsc-paper, and on exposed sockets "
    "flexsc-sockets. The figure with Nehalem's traps takes out what the model's traps cost beyond "
    "those, and any traps to switch TLS. A 99th percentile is the load generator's own, and takes "
    "in the load's start and end, which are timed only roughly."
)
MISSES = (
    "Cycles and instructions are for each operation, on all of the server's cores. The ceiling is "
    "the speed-up if entry and exit, the scheduler and FlexSC's own kernel code took no time at "
    "all, and no core idled under load. The IPC needed is that at which FlexSC's instructions "
    "would meet the goal."
)


def _number(value: float | None) -> str:
    return labels.number(value) if value else ""


def _why_not(goal: Goal, sections: Sequence[Section], offered: Offered) -> str:
    why = "No simulator has counted its cycles."
    for section in sections:
        if section.name != goal.counted_by or section.abilities.gives_time:
            continue
        for counted in goals.comparisons(goal, section):
            figures = (
                f"{labels.number(counted.both_modes(OURS, count))} {name} against "
                f"{labels.number(counted.both_modes(goal.against, count))}"
                for count, name in COUNTED.items()
            )
            why += f" On {section.place} an operation takes {', '.join(figures)}."
    counting = [name for name, able in offered.items() if able.counts_cycles]
    backend = min(counting, key=lambda name: offered[name].rank)
    return f"{why} Run: flexlab run {goal.experiment} --backend {backend} --profile {goal.profile}"


def _notes(found: Comparison) -> str:
    busy = _number(found.busy_speed_up)
    notes = [f"In busy cycles alone it is {busy}."] if busy else []
    sides = found.goal.against, found.goal.variant
    tails = [found.section.mean(side, found.point, "whole_load_p99_us") for side in sides]
    if all(tails):
        before, after = (labels.number(us / 1000) for us in tails if us)
        notes.append(
            f"With the load's start, the 99th percentile goes from {before} to {after} ms."
        )
    return " ".join(notes)


def _cells(found: Comparison, sections: Sequence[Section]) -> list[str]:
    place, outcome = found.section.place, goals.outcome(found, sections)
    if axis := found.goal.smallest:
        smallest = str(found.point[axis]) if found.speed_up > 1 else "none"
        return [place, smallest, "", "", outcome, "Of the values that were run."]
    figures = [labels.estimate(found.estimate) if found.estimate else ""]
    figures += [_number(found.with_nehalems_traps(sections)), _number(found.mitigated)]
    return [place, *figures, outcome, _notes(found)]


def table(sections: Sequence[Section], offered: Offered) -> Rows:
    """Empty unless a simulator has measured one of them."""
    found = [(goal, goals.decisive(goal, sections)) for goal in load()]
    if not any(comparison for _, comparison in found):
        return []
    rows = [
        ["Work", "Against", "Goal", "Set by", "Backend", "Measured [95%]", "With Nehalem's traps"]
    ]
    rows[0] += ["With mitigations", "Outcome", "Note"]
    for goal, comparison in found:
        not_run = ["", "", "", "", "not run", _why_not(goal, sections, offered)]
        cells = _cells(comparison, sections) if comparison else not_run
        source = "the papers" if goal.published else "us"
        rows.append([goal.work, goal.against, f"{goal.goal:g}", source, *cells])
    return without_empty_columns(rows)


def _side(found: Comparison, variant: str) -> list[str]:
    overheads = [found.per_op(variant, name) for name in goals.OVERHEADS]
    user, kernel = (found.per_op(variant, f"{mode}_cycles") for mode in ("user", "kernel"))
    idle = max(found.per_op(variant, "elapsed_cycles") - user - kernel, 0)
    instructions = found.both_modes(variant, "instructions")
    # Without a profile they are unknown, and stay in the kernel's work.
    known = overheads if any(overheads) else [None] * len(overheads)
    parts = [found.cycles(variant), user, kernel - sum(overheads), *known, idle, instructions]
    ipc = instructions / (user + kernel) if user + kernel else 0
    return [variant, *("" if part is None else f"{part:,.0f}" for part in parts), f"{ipc:.2f}"]


def misses(sections: Sequence[Section]) -> Rows:
    rows = [["Work", "Variant", "Cycles", "User", "Kernel's work", *OVERHEADS.values(), "Idle"]]
    rows[0] += ["Instructions", "IPC", "Ceiling", "IPC needed"]
    for goal in load():
        if not (found := goals.decisive(goal, sections)) or found.met:
            continue
        work = goal.work
        if goal.smallest:
            found = replace(found, point=found.point | {goal.smallest: int(goal.goal)})
            work += f", at {goal.goal:g}"
        if all(found.per_op(variant, "elapsed_cycles") for variant in (goal.against, goal.variant)):
            ceiling, ipc = goals.ceiling(found)
            needed = f"{ipc:.2f}" if ipc and not goal.smallest else ""
            rows.append([f"{work} ({found.section.place})", *_side(found, goal.against), "", ""])
            rows.append(["", *_side(found, goal.variant), _number(ceiling), needed])
    return without_empty_columns(rows)
