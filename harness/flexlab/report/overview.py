"""Tables across experiments and backends."""

from collections.abc import Sequence

from flexlab.analysis import findings, labels
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params
from flexlab.report.tables import Rows, without_empty_columns


def _mean(group: list[Section], variant: str, point: Params, metric: str) -> float | None:
    for section in group:
        if (mean := section.mean(variant, point, metric)) is not None:
            return mean
    return None


def side_by_side(sections: Sequence[Section]) -> Rows:
    """Wherever real hardware and a simulator of cycles have measured the same thing."""
    rows = [["Id", "Point", "Variant", "Measure", "Simulator", "Hardware", "Simulated", "Error"]]
    rows[0].append("Published")
    for name, group in findings.by_name(sections).items():
        hardware = [section for section in group if section.abilities.time == "real"]
        for simulated in (section for section in group if section.abilities.counts_cycles):
            experiment = simulated.experiment
            published = [metric for entry in experiment.published for metric in entry.values]
            metrics = dict.fromkeys([*experiment.figure.metrics, "ops_per_s", *published])
            places: list[tuple[str, Params, str]] = [
                (variant, point, metric)
                for point in simulated.points
                for variant in simulated.variants
                for metric in metrics
            ]
            for variant, point, metric in places:
                real = _mean(hardware, variant, point, metric)
                model = _mean([simulated], variant, point, metric)
                if real is None or model is None:
                    continue
                stated = experiment.published_value(variant, point, metric)
                row = [name, labels.point(point), variant, labels.name(metric), simulated.place]
                row += [labels.number(real, metric), labels.number(model, metric)]
                row += [
                    f"{model / real - 1:+.0%}" if real else "",
                    f"{stated:,g}" if stated else "",
                ]
                rows.append(row)
    return without_empty_columns(rows)
