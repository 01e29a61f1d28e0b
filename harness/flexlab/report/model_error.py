"""The table of a model's errors."""

from collections.abc import Sequence

from flexlab.analysis import labels, model_error
from flexlab.analysis.model_error import Pair, PointError
from flexlab.report.tables import Rows, without_empty_columns

METHOD = (
    "Cycles are for each operation. Where the server idles its busy cycles are given too, and "
    "those count in the summary. A speed-up is over the experiment's baseline. The model's "
    "constants were chosen to match the fitted points, so only the unseen ones test it."
)


def _cells(pair: Pair | None) -> list[str]:
    if not pair:
        return ["", "", ""]
    return [labels.number(pair.reference), labels.number(pair.model), f"{pair.error:+.1%}"]


def table(errors: Sequence[PointError]) -> tuple[str, Rows]:
    """A paragraph and a table. Both are empty without a point that both backends measured."""
    if not errors:
        return "", []
    models = sorted({error.model.backend for error in errors})
    reference, model = errors[0].reference.backend, " or ".join(models)
    rows = [["Experiment", "Point", "Variant", "Use"]]
    for what in ("Cycles", "Busy cycles", "Speed-up"):
        rows[0] += [f"{what} on {reference}", f"On {model}", "Error"]
    for e in errors:
        point = {name: v for name, v in e.point.items() if (name, v) != ("mitigations", "off")}
        name = e.reference.name + (f" (build {e.reference.label})" if e.reference.label else "")
        row = [name, labels.point(point), e.variant, "fitted" if e.fitted else "unseen"]
        rows.append([*row, *_cells(e.cycles), *_cells(e.busy), *_cells(e.speed_up)])
    summaries = model_error.summarise(errors)
    sentences = [model_error.sentence(name, summaries.get(name)) for name in models]
    return " ".join([*sentences, METHOD]), without_empty_columns(rows)
