"""The tables of speed-ups near the top of a report."""

from collections import defaultdict
from collections.abc import Sequence

from flexlab.analysis import headlines, labels
from flexlab.analysis.comparison import Comparison
from flexlab.analysis.sections import Section
from flexlab.model.records import Provenance
from flexlab.report.tables import Rows, without_empty_columns
from flexlab.variants import OURS, PAPER, USER

DESIGNS = (
    "Ours is the variant flexsc, or flexsc-sockets on exposed sockets. The user engine is "
    "flexsc-user, and the papers' design is flexsc-paper."
)
ON_THE_HOST = (
    "Ours is the variant flexsc-user, which needs no patched kernel. The measure is the server's "
    "CPU time for each request, on {} with Linux {}."
)
ONE_RUN = "A figure without an interval is from one run, which can be a fifth out."
COLUMNS = {OURS: "Ours", USER: "On the user engine", PAPER: "The papers' design"}
EMULATED = "Emulated time shows that the pipeline works, and says nothing of speed."

STOCK, PATCHED, AS_PUBLISHED, PUBLISHED = IN_SHORT = (
    "On any Linux",
    "On our kernel",
    "The papers' design",
    "The papers' figure",
)
WORST = "The worst case measured"
MEANING = (
    "Each figure is a speed-up with its 95% interval, so below 1 is a loss. It is over the same "
    "server without FlexSC, on one core with 256 clients."
)
SOURCES = {
    STOCK: "{} is CPU time for each request, in real time, on {}.",
    PATCHED: "{} is our own design. It and the papers' design are measured on {}.",
}


def summary(sections: Sequence[Section]) -> tuple[str, Rows]:
    """What opens a report and the README. Empty unless one of the headline servers was timed."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    worst, text = {}, [MEANING]
    for column, real in ((PATCHED, False), (STOCK, True)):
        found = headlines.of_usual_builds(sections, real)
        lines, places = [line for line in found if OURS in line.found], set()
        for line in (line for line in lines if line.brief):
            row, section = cells[line.brief], line.first.section
            row[column] = labels.estimate(line.found[OURS].speed_up)
            if PAPER in line.found:
                row[AS_PUBLISHED] = labels.estimate(line.found[PAPER].speed_up)
            if line.published:
                row[PUBLISHED] = labels.number(line.published)
            places.add(section.provenance[0].host_cpu if real else section.place)
        if places:
            last = min(lines, key=lambda line: line.found[OURS].speed_up.value)
            worst[column] = labels.estimate(last.found[OURS].speed_up)
            where = "" if real else f" ({last.first.section.place})"
            text += [SOURCES[column].format(f'"{column}"', " and ".join(sorted(places)))]
            text += [f'Its worst case is "{last.work}"{where}.']
    named = [*sorted(cells.items()), (WORST, worst)]
    rows = [["Server", *IN_SHORT], *([n, *(row.get(c, "") for c in IN_SHORT)] for n, row in named)]
    return (" ".join(text), without_empty_columns(rows)) if cells else ("", [])


def _details(ours: Comparison) -> list[str]:
    outcome = headlines.outcome(ours)
    outcome += ", in busy time" * (ours.in_busy_time and not ours.section.abilities.as_it_is)
    mitigated = labels.estimate(ours.mitigated.speed_up) if ours.mitigated else ""
    return [mitigated, "; ".join([outcome, *(caveat.text for caveat in ours.caveats)])]


def table(sections: Sequence[Section], real: bool = False) -> tuple[str, Rows]:
    """A paragraph and a table, of the host backend or of the others. Both may be empty."""
    lines = headlines.collect([each for each in sections if each.abilities.as_it_is == real])
    if not lines:
        return "", []
    rows = [["Work", "Against", "Backend", *COLUMNS.values(), "Published"]]
    rows[0] += ["Ours with mitigations", "Outcome"]
    for line in lines:
        section, ours = line.first.section, line.found.get(OURS)
        row = [line.work, line.first.against, section.place]
        row += [labels.estimate(line.found[c].speed_up) if c in line.found else "" for c in COLUMNS]
        row += [labels.number(line.published) if line.published else ""]
        rows.append([*row, *(_details(ours) if ours else ["", ""])])

    facts = [*lines[0].first.section.provenance, Provenance()][0]
    text = ["Speed-ups, with 95% intervals. Below 1 is a loss."]
    text += [ON_THE_HOST.format(facts.host_cpu, facts.kernel_version) if real else DESIGNS]
    shown = [each for line in lines for each in line.found.values()]
    text += {ONE_RUN for s in shown if s.section.abilities.runs_once and not s.ratio.interval}
    text += {EMULATED for s in shown if s.section.abilities.time == "emulated"}
    return " ".join(text), without_empty_columns(rows)
