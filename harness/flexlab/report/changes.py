"""What `flexlab compare` prints, and the report's table of builds."""

from collections.abc import Sequence

from flexlab import metrics, ui
from flexlab.analysis import changes, labels
from flexlab.analysis.comparison import Comparison
from flexlab.analysis.sections import Section
from flexlab.errors import FlexlabError
from flexlab.report.tables import Rows, without_empty_columns

HEADINGS = ["Point", "Variant", "Measure", "A", "B", "B over A [95%]", "Outcome"]


def _outcome(change: Comparison) -> str:
    words = ("better", "worse") if metrics.get(change.metric).better else ("higher", "lower")
    outcome = dict(zip(("gain", "loss"), words, strict=True)).get(change.outcome, change.outcome)
    return "; ".join([outcome, *(caveat.text for caveat in change.caveats)])


def _cells(change: Comparison) -> list[str]:
    place = change.variant, change.point, change.metric
    means = (section.mean(*place) or 0 for section in (change.base, change.section))
    row = [labels.point(change.point), change.variant, labels.name(change.metric)]
    row += [labels.number(mean, change.metric) for mean in means]
    return [*row, labels.estimate(change.ratio), _outcome(change)]


def builds(sections: Sequence[Section]) -> Rows:
    rows = [["Id", "A is", "B is", *HEADINGS]]
    for change in changes.builds(sections):
        after = change.section
        rows.append([after.name, change.base.place, after.place, *_cells(change)])
    return without_empty_columns(rows)


def _moves(change: Comparison, most: int) -> str:
    column, moves = changes.moves(change)
    if not moves[:most]:
        return ""
    rows = [["Function", "A", "B", "Change"]]
    for function, before, after in moves[:most]:
        step = "+" * (after > before) + labels.number(after - before)
        rows.append([function, labels.number(before), labels.number(after), step])
    what = f"{column.replace('_', ' ')} for each operation"
    return f"{change.variant} at {labels.point(change.point)}, in {what}:\n{ui.as_table(rows)}"


def comparison(first: Sequence[Section], second: Sequence[Section], most: int) -> str:
    parts: list[str] = []
    for before, after in changes.pairs(first, second):
        if not (found := list(changes.between(before, after))):
            continue
        lines = [f"{after.name}: A on {before.place}; B on {after.place}"]
        if unlike := changes.differences(before, after):
            lines.append(f"The two differ in their {' and '.join(unlike)}.")
        lines.append(ui.as_table([HEADINGS, *map(_cells, found)]))
        parts += ["\n".join(lines), *filter(None, (_moves(change, most) for change in found))]
    if not parts:
        a, b = (sorted({f"{s.name} on {s.backend}" for s in side}) for side in (first, second))
        has = f"A has {', '.join(a)}, and B has {', '.join(b)}"
        raise FlexlabError(f"no point has a valid run in both: {has}")
    return "\n\n".join(parts)
