"""The few rows that open a report and the README."""

from collections import defaultdict
from collections.abc import Sequence

from flexlab.analysis import headlines, labels
from flexlab.analysis.sections import Section
from flexlab.report.tables import Rows, without_empty_columns
from flexlab.variants import OURS, PAPER

STOCK, PATCHED, AS_PUBLISHED, PUBLISHED = COLUMNS = (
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


def table(sections: Sequence[Section]) -> tuple[str, Rows]:
    """A paragraph and a table. Both are empty unless one of the headline servers was timed."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    worst, text = {}, [MEANING]
    timed = [section for section in sections if section.abilities.judges_time and not section.label]
    for column, real in ((PATCHED, False), (STOCK, True)):
        found = headlines.collect([each for each in timed if each.abilities.as_it_is == real])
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
    rows = [["Server", *COLUMNS], *([n, *(row.get(c, "") for c in COLUMNS)] for n, row in named)]
    return (" ".join(text), without_empty_columns(rows)) if cells else ("", [])
