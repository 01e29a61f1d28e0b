"""The table of a model's errors."""

from collections.abc import Sequence

from flexlab.analysis import labels, model_error
from flexlab.analysis.model_error import Pair, PointError
from flexlab.report.tables import Rows, without_empty_columns

METHOD = (
    "Cycles are for each operation, and leave out idle time where there is any. A speed-up is over "
    "the experiment's baseline. The model's constants were chosen to match the fitted points, so "
    "only the unseen ones test it."
)


def _cells(pair: Pair | None) -> list[str]:
    if not pair:
        return ["", "", ""]
    return [labels.number(pair.reference), labels.number(pair.model), f"{pair.error:+.1%}"]


def table(errors: Sequence[PointError]) -> tuple[str, Rows]:
    """A paragraph and a table, which is empty without a point that a reference has too."""
    rows = [["Experiment", "Point", "Variant", "Reference", "Use"]]
    for what in ("Cycles", "Speed-up"):
        rows[0] += [f"{what} there", "In the model", "Error"]
    for e in errors:
        point = {name: v for name, v in e.point.items() if (name, v) != ("mitigations", "off")}
        row = [e.reference.name, labels.point(point), e.variant, e.reference.place]
        row += ["fitted" if e.fitted else "unseen", *_cells(e.cycles), *_cells(e.speed_up)]
        rows.append(row)
    sentences = map(str, model_error.summarise(errors).values())
    return " ".join([*sentences, METHOD]), without_empty_columns(rows)
