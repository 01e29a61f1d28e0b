"""Tables across experiments and backends."""

from collections import defaultdict
from collections.abc import Sequence

from flexlab import catalogue, runner, ui
from flexlab.backends.gem5 import Gem5
from flexlab.experiment import Experiment, Params, load
from flexlab.report import labels, verdicts
from flexlab.report.sections import Section
from flexlab.report.tables import Rows, without_empty_columns

# The most telling first.
BACKENDS = ["ssh", "kvm", "gem5", "cachesim", "tcg"]
HARDWARE = ("ssh", "kvm")
NO_CLAIM = "No single figure is published."


def _rank(section: Section) -> int:
    return BACKENDS.index(section.backend) if section.backend in BACKENDS else len(BACKENDS)


def _by_name(sections: Sequence[Section]) -> dict[str, list[Section]]:
    groups: dict[str, list[Section]] = defaultdict(list)
    for section in sorted(sections, key=_rank):
        groups[section.name].append(section)
    return groups


def _best_verdicts(group: list[Section], sections: Sequence[Section]) -> Rows:
    """Each claim once, from the best backend that decides it, or else that measured it."""
    judged: dict[tuple[str, str], list[tuple[verdicts.Verdict, Section]]] = defaultdict(list)
    for section in group:
        for verdict in verdicts.judge(section, sections):
            judged[verdict.claim, verdict.variant].append((verdict, section))
    best = [
        min(candidates, key=lambda c: (c[0].verdict == "not run", not c[0].measured))
        for candidates in judged.values()
    ]
    # A variant that was not run gets no row beside one that was. Its section lists it.
    decided = {v.claim for v, _ in best if v.verdict != "not run"}
    rows = []
    for v, section in best:
        if v.verdict != "not run" or v.claim not in decided:
            reason = v.reason if v.verdict in ("not run", "inconclusive") or v.tolerated else ""
            rows.append(
                [v.claim, v.variant, v.measured, v.mitigated, section.backend, v.verdict, reason]
            )
    unstated = [NO_CLAIM, "", "See its section.", "", group[0].backend]
    return rows or [[*unstated, "none to give", ""]]


def _not_run(experiment: Experiment) -> Rows:
    backend = min(experiment.backends or ["tcg"], key=lambda name: name != "gem5")
    there, reason = experiment.for_backend(backend), "No run of it is stored."
    if backend == "gem5":
        cost = ui.duration(runner.estimate_s(there, "quick", Gem5))
        reason += f" Its quick profile takes about {cost} of simulation."
    elif not all(labels.is_exact(backend, claim.metric) for claim in there.claims):
        backend, reason = "kvm", "It needs real time, from KVM or real machines."
    reason += f" Run: flexlab run {experiment.id} --backend {backend}"
    claims = " ".join(claim.text for claim in there.claims)
    return [[claims or NO_CLAIM, "", "", "", "", "not run", reason]]


def summary(sections: Sequence[Section]) -> Rows:
    """A report that has any of the shipped experiments lists them all."""
    groups = _by_name(sections)
    shipped = catalogue.shipped()
    rows = [["Id", "Published", "Variant", "Ours [95%]", "With mitigations", "Backend", "Verdict"]]
    rows[0].append("Why")
    names = {*groups, *(shipped if groups.keys() & shipped.keys() else ())}
    for name in sorted(names, key=labels.natural_order):
        experiment = load(shipped[name]) if name in shipped else groups[name][0].experiment
        found = _best_verdicts(groups[name], sections) if name in groups else _not_run(experiment)
        rows += [[name, *row] for row in found]
        rows += [[other, f"See {name}.", *[""] * 6] for other in experiment.covers]
    return without_empty_columns(rows)


def _mean(group: list[Section], variant: str, point: Params, metric: str) -> float | None:
    for section in group:
        if (mean := section.mean(variant, point, metric)) is not None:
            return mean
    return None


def side_by_side(sections: Sequence[Section]) -> Rows:
    """Wherever real hardware and gem5 have measured the same thing."""
    rows = [["Id", "Point", "Variant", "Measure", "Hardware", "gem5", "gem5's error", "Published"]]
    for name, group in _by_name(sections).items():
        for simulated in (section for section in group if section.backend == "gem5"):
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
                real = _mean([s for s in group if s.backend in HARDWARE], variant, point, metric)
                model = _mean([simulated], variant, point, metric)
                if real is None or model is None:
                    continue
                stated = experiment.published_value(variant, point, metric)
                row = [name, labels.point(point), variant, labels.name(metric)]
                row += [labels.number(real, metric), labels.number(model, metric)]
                row += [
                    f"{model / real - 1:+.0%}" if real else "",
                    f"{stated:,g}" if stated else "",
                ]
                rows.append(row)
    return without_empty_columns(rows)
