"""The CSV files of a report, for a reader's own spreadsheets and plots."""

import csv
import io
from collections.abc import Iterable, Sequence

from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.gathering import Located
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params

Columns = dict[str, object]
# A row has leading columns, the point's parameters, and trailing columns.
Row = tuple[Columns, Params, Columns]
RUN = ("experiment", "backend", "time", "machine", "commit", "label")
RESULT = ("variant", "against", "measure", "speed_up", "low", "high", "caveats", "model_error")


def _cell(value: object) -> object:
    """Formats a cell. Text that looks like a formula is escaped, or a spreadsheet would run it."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and value[:1] in tuple("=+-@\t\r") else value


def _as_csv(first: Iterable[str], rows: Sequence[Row], last: Iterable[str]) -> str:
    first, last = list(first), list(last)
    swept = sorted({name for _, point, _ in rows for name in point})
    # A user's sweep may have the name of one of our columns.
    headings = [f"sweeps.{name}" if name in first + last else name for name in swept]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, [*first, *headings, *last]))
    for start, point, end in rows:
        cells = [*map(start.get, first), *map(point.get, swept), *map(end.get, last)]
        writer.writerow(map(_cell, cells))
    return text.getvalue()


def samples(found: Sequence[Located]) -> str:
    """Every sample, valid or not, with a column for each parameter and metric."""
    fields = ["experiment", "backend", "variant", "repeat", "valid", "reason", "setup", "flags"]
    metrics = sorted({name for sample, _ in found for name in sample.metrics})
    rows: list[Row] = []
    for sample, machine in found:
        start = sample.model_dump(include=set(fields)) | {"flags": "; ".join(sample.flags)}
        end = {"label": sample.label, "machine": (sample.machine or {}).get("title", machine)}
        rows.append((start, sample.params, {**sample.metrics, **end}))
    return _as_csv(fields, rows, [*metrics, "label", "machine"])


def _result(found: Comparison) -> Row:
    section, speed_up = found.section, found.speed_up
    commits = dict.fromkeys(facts.commit for facts in section.provenance)
    machine = section.valid(found.variant, found.point)[0].machine or section.machine
    run = [section.name, section.backend, section.abilities.time, machine.get("title")]
    figures = [round(number, 6) for number in (speed_up.value, *(speed_up.interval or ()))]
    end = dict(zip(RESULT, [found.variant, found.against, found.metric, *figures], strict=False))
    start = dict(zip(RUN, [*run, " ".join(commits), section.label], strict=True))
    end |= {"caveats": "; ".join(c.text for c in found.caveats), "model_error": section.error}
    return start, found.point, end


def results(sections: Sequence[Section]) -> str:
    """Each variant against its baseline, at each point, by the rule of the headlines."""
    rows = [
        _result(found)
        for section in sections
        for point in section.points
        for variant in section.variants
        if section.abilities.gives_time and variant != section.baseline
        if (found := compare(section, variant, point))
    ]
    return _as_csv(RUN, rows, RESULT)
