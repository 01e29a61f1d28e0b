"""The CSV files of a report, for a reader's own spreadsheets and plots."""

import csv
import io
from collections.abc import Iterable, Sequence

from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.gathering import Located
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params

Columns = dict[str, object]
# The point's columns come between these two.
Row = tuple[Columns, Params, Columns]


def _cell(value: object) -> object:
    """A spreadsheet would run text that looks like a formula."""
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
    rows: list[Row] = [
        (
            sample.model_dump(include=set(fields)) | {"flags": "; ".join(sample.flags)},
            sample.params,
            {
                **sample.metrics,
                "label": sample.label,
                "machine": (sample.machine or {}).get("title", machine),
            },
        )
        for sample, machine in found
    ]
    return _as_csv(fields, rows, [*metrics, "label", "machine"])


def _result(found: Comparison) -> Row:
    section = found.section
    commits = (str(facts["commit"]) for facts in section.provenance if "commit" in facts)
    figures = [found.speed_up.value, *(found.speed_up.interval or ())]
    start: Columns = {
        "experiment": section.name,
        "backend": section.backend,
        "time": section.abilities.time,
        "machine": (section.valid(found.variant, found.point)[0].machine or section.machine).get(
            "title"
        ),
        "commit": " ".join(dict.fromkeys(commits)),
        "label": section.label,
    }
    end: Columns = {
        "variant": found.variant,
        "against": found.against,
        "measure": found.metric,
        **dict(zip(("speed_up", "low", "high"), (round(n, 6) for n in figures), strict=False)),
        "caveats": "; ".join(caveat.text for caveat in found.caveats),
    }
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
    first = ["experiment", "backend", "time", "machine", "commit", "label"]
    last = ["variant", "against", "measure", "speed_up", "low", "high", "caveats"]
    return _as_csv(first, rows, last)
