"""The table that opens a report, and the part of it that the README repeats."""

from collections.abc import Sequence

from flexlab.analysis import headlines, labels, model_error
from flexlab.analysis.headlines import Headline, SpeedUp
from flexlab.analysis.sections import Section
from flexlab.report.tables import Rows, without_empty_columns

DESIGNS = (
    "Ours is the variant flexsc, or flexsc-sockets on exposed sockets. The papers' design is "
    "flexsc-paper."
)
ONE_WINDOW = (
    "A figure without an interval is from one window. A window of one round can be a fifth out: "
    "against io_uring one gave 0.82, and eight rounds gave 1.00."
)
# The papers' four servers, today's rival, and the worst losses.
IN_BRIEF = (
    "memcached, one core, 256 connections",
    "nginx, one core, 256 connections",
    "Apache, one core, 256 clients",
    "MariaDB, one core, 256 clients",
    "MariaDB, four cores",
    "Apache, several cores, at the worst light load measured",
    "The example HTTP server, 256 connections",
)
DETAILS = ("With Nehalem's traps", "With mitigations", "Outcome")
EMULATED = "Emulated time shows that the pipeline works, and says nothing of speed."


def _cell(found: Sequence[SpeedUp], backend: str) -> str:
    return "".join(labels.estimate(s.estimate) for s in found if s.section.backend == backend)


def _backends(lines: Sequence[Headline]) -> dict[str, Section]:
    sections = [s.section for line in lines for s in (*line.ours, *line.paper)]
    sections.sort(key=lambda section: section.rank, reverse=True)
    return {section.backend: section for section in sections}


def _of_the_best(best: SpeedUp, sections: Sequence[Section]) -> list[str]:
    corrected, mitigated = best.with_nehalems_traps(sections), best.mitigated
    outcome = best.outcome(sections) + (", in busy time" if best.in_busy_time else "")
    return [
        labels.number(corrected) if corrected else "",
        labels.estimate(mitigated.estimate) if mitigated else "",
        "; ".join([outcome, *best.caveats]),
    ]


def table(sections: Sequence[Section]) -> tuple[str, Rows]:
    """A paragraph and a table. Both are empty if nothing was compared in time."""
    if not (lines := headlines.collect(sections)):
        return "", []
    backends = _backends(lines)
    places = [name + labels.time(section.abilities) for name, section in backends.items()]
    rows = [["Work", "Against", *(f"Ours, on {place}" for place in places)]]
    rows[0] += DETAILS
    rows[0] += [*(f"The papers' design, on {place}" for place in places), "Published"]
    for line in lines:
        row = [line.work, line.against, *(_cell(line.ours, name) for name in backends)]
        row += _of_the_best(line.ours[0], sections) if line.ours else ["", "", ""]
        row += [_cell(line.paper, name) for name in backends]
        rows.append([*row, labels.number(line.published) if line.published else ""])

    text = ["Speed-ups, with 95% intervals. Below 1 is a loss.", DESIGNS]
    if len(backends) > 1:
        text.append("The outcome is that of the first backend with a figure.")
    shown = [s for line in lines for s in (*line.ours, *line.paper)]
    if any(s.section.abilities.runs_once and not s.estimate.interval for s in shown):
        text.append(ONE_WINDOW)
    for name, section in backends.items():
        if section.abilities.time == "modelled":
            text.append(model_error.sentence(name, model_error.shipped().get(name)))
        elif section.abilities.time == "emulated":
            text.append(EMULATED)
    return " ".join(text), without_empty_columns(rows)


def brief(rows: Rows) -> Rows:
    """Of what `table` gave."""
    kept = [row for work in ("Work", *IN_BRIEF) for row in rows if row[0] == work]
    return [
        [cell for name, cell in zip(rows[0], row, strict=True) if name not in DETAILS]
        for row in kept
    ]
