"""Tables across experiments and backends."""

from collections.abc import Sequence
from itertools import product

from flexlab.analysis import findings, labels, model_error
from flexlab.analysis.model_error import Pair, PointError
from flexlab.analysis.sections import Section
from flexlab.report.tables import Rows, without_empty_columns

EMULATED = "Counts of calls and traps are real. Times are not those of any hardware."
SLOWED = "Every server but MariaDB is slowed on purpose, so that the client can saturate it."
FLUSHED = (
    "With mitigations on, the emulator flushes its own TLB at each trap. That flatters any "
    "batching many times over, so it must not be quoted as a gain."
)
ERRORS = (
    "Cycles are for each operation, and leave out idle time where there is any. A speed-up is over "
    "the experiment's baseline. The model's constants were chosen to match the fitted points, so "
    "only the unseen ones test it."
)


def caveats(sections: Sequence[Section]) -> Rows:
    """Returns each backend's caveats. They hold for all its figures, so they appear only here."""
    found: dict[str, list[str]] = {}
    for section in sections:
        said = found.setdefault(section.place, [])
        said += [section.abilities.caveat, section.error and f"The model's error: {section.error}."]
        if section.abilities.time == "emulated":
            said += [EMULATED, *(SLOWED for s in section.samples if "server_idle" in s.metrics)]
            said += [FLUSHED for point in section.points if point.get("mitigations") == "on"]
    rows = [[place, " ".join(filter(None, dict.fromkeys(said)))] for place, said in found.items()]
    return without_empty_columns([["Backend", "Caveats"], *sorted(row for row in rows if row[1])])


def _cells(pair: Pair | None) -> list[str]:
    if not pair:
        return ["", "", ""]
    return [labels.number(pair.reference), labels.number(pair.model), f"{pair.error:+.1%}"]


def model_errors(errors: Sequence[PointError]) -> tuple[str, Rows]:
    """Returns a paragraph and a table of the points that a model and a reference both have."""
    rows = [["Experiment", "Point", "Variant", "Reference", "Use"]]
    for what in ("Cycles", "Speed-up"):
        rows[0] += [f"{what} there", "In the model", "Error"]
    for e in errors:
        point = {name: v for name, v in e.point.items() if (name, v) != ("mitigations", "off")}
        row = [e.reference.name, labels.point(point), e.variant, e.reference.place]
        row += ["fitted" if e.fitted else "unseen", *_cells(e.cycles), *_cells(e.speed_up)]
        rows.append(row)
    sentences = map(str, model_error.summarise(errors).values())
    return " ".join([*sentences, ERRORS]), without_empty_columns(rows)


def side_by_side(sections: Sequence[Section]) -> Rows:
    """Returns a row wherever real hardware and a simulator of cycles measured the same thing."""
    rows = [["Id", "Point", "Variant", "Measure", "Simulator", "Hardware", "Simulated", "Error"]]
    rows[0].append("Published")
    for name, group in findings.by_name(sections).items():
        hardware = [s for s in group if s.abilities.time == "real" and not s.abilities.as_it_is]
        for simulated in (section for section in group if section.abilities.counts_cycles):
            experiment = simulated.experiment
            published = [metric for entry in experiment.published for metric in entry.values]
            metrics = dict.fromkeys([*experiment.figure.metrics, "ops_per_s", *published])
            for point, variant, metric in product(simulated.points, simulated.variants, metrics):
                real = next(filter(None, (s.mean(variant, point, metric) for s in hardware)), None)
                if real and (model := simulated.mean(variant, point, metric)) is not None:
                    stated = experiment.published_value(variant, point, metric)
                    row = [name, labels.point(point), variant, labels.name(metric), simulated.place]
                    row += [labels.number(real, metric), labels.number(model, metric)]
                    rows.append(
                        [*row, f"{model / real - 1:+.0%}", f"{stated:,g}" if stated else ""]
                    )
    return without_empty_columns(rows)
