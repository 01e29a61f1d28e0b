"""The report's tables, as rows of text with the headings first."""

import shlex
from itertools import product
from statistics import fmean

from flexlab.analysis import labels
from flexlab.analysis.comparison import compare
from flexlab.analysis.sections import Section
from flexlab.model.caveats import COUNTERS
from flexlab.model.experiment import Params

Rows = list[list[str]]

# These metrics are shown if the samples have them, since they say where the bottleneck was.
CONTEXT = [
    "mean_batch",
    "tls_traps_per_op",
    "busy_cycles_per_op",
    "cpu_ns_per_op",
    "server_idle",
    "client_load",
    "link_load",
    "interrupts_per_million",
    "latency_p50_us",
    "latency_p99_us",
    "latency_p99_below_us",
]


def without_empty_columns(rows: Rows) -> Rows:
    used = [i for i in range(len(rows[0])) if any(row[i] for row in rows[1:])]
    return [[row[i] for i in used] for row in rows] if used else []


def _setting(nominal: int | str, actual: int | str) -> str:
    return str(nominal) if nominal == actual else f"{nominal} ({actual})"


def _caveats_at(section: Section, variant: str, point: Params) -> list[str]:
    noted = section.caveats(variant, point) if section.valid(variant, point) else []
    return [caveat.text for caveat in noted if caveat.code != COUNTERS]


def caveats(section: Section) -> Rows:
    """Returns the section's caveats, numbered so that the measurements can refer to them."""
    places = product(section.variants, section.points)
    texts = sorted({text for place in places for text in _caveats_at(section, *place)})
    numbered = ([str(number), text] for number, text in enumerate(texts, 1))
    return without_empty_columns([["Number", "Caveat"], *numbered])


def measurements(section: Section) -> Rows:
    figure, numbers = section.experiment.figure, {text: n for n, text in caveats(section)}
    main, *others = dict.fromkeys([*figure.metrics, *filter(None, [figure.measured_x]), *CONTEXT])
    params = list(dict.fromkeys(name for point in section.points for name in point))
    ratio_heading = f"Ratio to {section.baseline} [95%]"
    rows = [[*params, "Variant", "Runs", "Windows", labels.name(main), ratio_heading]]
    rows[0] += [*map(labels.name, others), "Caveats"]

    for point in section.points:
        for variant in (v for v in section.variants if section.valid(v, point)):
            runs = section.valid(variant, point)
            means = [
                "" if (mean := section.mean(variant, point, m)) is None else labels.number(mean, m)
                for m in (main, *others)
            ]
            found = compare(section, variant, point, None, main)
            shown = labels.estimate(found.ratio) if found and variant != section.baseline else ""
            row = [_setting(point.get(name, ""), runs[0].params.get(name, "")) for name in params]
            windows = sum(len(sample.windows or []) for sample in runs)
            row += [variant, str(len(runs)), str(windows or ""), means[0], shown, *means[1:]]
            rows.append([*row, ", ".join(numbers[c] for c in _caveats_at(section, variant, point))])
    return without_empty_columns(rows)


def published(section: Section) -> Rows:
    """Returns the table whose cells each have our figure and then the published one."""
    experiment = section.experiment
    metrics = list(dict.fromkeys(name for entry in experiment.published for name in entry.values))
    rows = [["Point", "Variant", *(f"{labels.name(m)}: ours / published" for m in metrics)]]
    for point in section.points:
        for variant in section.variants:
            cells = []
            for metric in metrics:
                ours = section.values(variant, point, metric)
                theirs = experiment.published_value(variant, point, metric)
                shown = ours and theirs is not None
                cells.append(f"{labels.number(fmean(ours))} / {theirs:,g}" if shown else "")
            if any(cells):
                rows.append([labels.point(point), variant, *cells])
    return without_empty_columns(rows)


def invalid_runs(section: Section) -> Rows:
    rows = [["Point", "Variant", "Reason", "Raw output"]]
    for run in (sample for sample in section.samples if not sample.valid):
        rows.append([labels.point(run.params), run.variant, run.reason or "", run.raw or ""])
    return without_empty_columns(rows)


def provenance(section: Section) -> Rows:
    rows = [["Started", "Commit", "Kernel", "Host CPU", "Host cores"]]
    for facts in section.provenance:
        commit = facts.commit[:12] + (" (modified)" if facts.dirty else "")
        host = facts.host_cpu, str(facts.host_cores or "")
        rows.append([facts.started, commit, facts.kernel_version, *host])
    return without_empty_columns(rows)


def commands(section: Section) -> list[str]:
    """Returns the commands that repeat the section. Without stored options, they are as typed."""
    found = []
    for facts in section.provenance:
        name = facts.files.get(section.name, section.name)
        words = ["flexlab", "run", name, "--backend", section.backend, *(facts.options or ())]
        found.append(facts.command if facts.options is None else shlex.join(words))
    return [*filter(None, dict.fromkeys(found))]
