"""One figure for each section: a row for each quantity, and a column for each kind of machine."""

import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from flexlab.analysis import labels
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params
from flexlab.report import charts, styles
from flexlab.report.quantities import Form, Quantity

FORMATS = ("svg", "pdf", "png")
MAX_COLUMNS = 6
# The time to lay a figure out grows faster than its panels do.
MAX_PANELS = 48
# An axis is logarithmic if its means differ by more than this factor.
LINEAR_SPAN = 20
SPAN_OF_BARS = 10**6
LABEL_WIDTH = 30
FORMS: dict[str | None, Form] = {"ratios": "ratio", "losses": "loss"}

SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    # An SVG repeats this list for each of its texts.
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "text.parse_math": False,
    "svg.hashsalt": "flexlab",
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
# Without dates, redrawing the same samples gives the same files.
METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}

Panels = dict[str, list[Params]]
Row = list[Quantity]


def _points(section: Section) -> list[Params]:
    """Returns the points to draw. If only one value was tried, its best point replaces it."""
    name, best = section.experiment.figure.best_of or "", filter(section.is_best, section.points)
    tried = {point.get(name) for point in section.points if not section.is_best(point)}
    return list(best) if len(tried) == 1 else section.points


def _in_bars(section: Section) -> bool:
    """Whether to draw bars along x: if asked for, or if one value of x would make no line."""
    spec = section.experiment.figure
    alone = spec.x and len({point.get(spec.x) for point in section.points}) == 1
    return spec.chart == "bars" or bool(alone and not spec.chart)


def _panels(section: Section) -> Panels:
    panels: Panels = {}
    for point in _points(section):
        rest = {key: value for key, value in point.items() if key != section.experiment.figure.x}
        panels.setdefault(labels.point(rest), []).append(point)
    return panels


def fitted(section: Section) -> Section | None:
    """Returns the section as it can be drawn, or None.

    If bars would need too many panels, the longest sweep becomes the x axis.
    """
    if not section.points:
        return None
    spec = section.experiment.figure
    if len(_panels(section)) > MAX_PANELS and not (spec.x or spec.curve or spec.chart == "stack"):
        x = max(section.points[0], key=lambda name: len({p.get(name) for p in section.points}))
        along = section.experiment.model_copy(update={"figure": spec.model_copy(update={"x": x})})
        section = replace(section, experiment=along)
    return section if len(_panels(section)) <= MAX_PANELS else None


def _rows(section: Section) -> list[Row]:
    """Returns each row's quantities. A lone metric with published ratios gets a row of ratios."""
    spec = section.experiment.figure
    compared = section.baseline in section.variants and len(section.variants) > 1
    form = FORMS.get(spec.chart, "value") if compared else "value"
    shown = [Quantity(section, metric, form) for metric in spec.drawn or spec.metrics]
    if not spec.x:
        return [shown]
    ratio = Quantity(section, shown[0].metric, "ratio")
    claimed = any(list(ratio.claims(point)) for point in section.points)
    below = [[ratio]] if compared and claimed and len(shown) == 1 and form == "value" else []
    return [[quantity] for quantity in shown] + below


def _scale(axes: Axes, row: Row) -> None:
    """Sets the y axis: linear from zero, or logarithmic if small values would vanish."""
    values, first = [height for quantity in row for height in quantity.heights()], row[0]
    # The means decide, so that one outlying window does not force a logarithmic axis.
    means = [height for quantity in row for height in quantity.heights(observed=False)]
    spec = first.section.experiment.figure
    if not spec.x:
        # Bars of nearly zero height are left out, and need not be visible.
        least = max([*values, 0]) / SPAN_OF_BARS
        values, means = ([h for h in each if not 0 <= h <= least] for each in (values, means))
    is_wide = means and LINEAR_SPAN * min(means) < max(means)
    if spec.chart == "stack":
        axes.set_ylim(0, 1.05)
    elif first.form != "loss" and is_wide and min(values) > 0:
        axes.set_yscale("log")
        axes.set_ylim(min(values) / 1.5, max(values) * 1.8)
        # Powers of ten alone could leave the axis with one tick.
        steps = (1,) if max(values) > 1000 * min(values) else (1, 2, 5)
        axes.yaxis.set_major_locator(LogLocator(subs=steps))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(1.12 * min([*values, 0]), 1.12 * max([*values, 1e-9]))
    axes.yaxis.set_major_formatter(styles.PLAIN)
    alone = len(row) == 1 or first.form == "ratio"
    label = first.label if alone else labels.unit([each.metric for each in row])
    # Nothing else in such a figure says what the ratio is of.
    of_what = [labels.name(first.metric)] if spec.x and spec.chart == "ratios" else []
    axes.set_ylabel("\n".join(textwrap.fill(each, LABEL_WIDTH) for each in [*of_what, label]))


def _legend(section: Section, rows: list[Row]) -> list[Artist]:
    spec = section.experiment.figure
    if spec.chart == "stack":
        names = [labels.name(quantity.metric) for quantity in rows[0]]
        return [Patch(label=name, **styles.layer(n)) for n, name in [*enumerate(names)][::-1]]
    handles: list[Artist] = [
        Line2D([], [], marker=styles.of(variant)[1], label=variant, **styles.line(variant))
        if (spec.x or spec.curve) and not _in_bars(section)
        else Patch(label=variant, **styles.bar(variant))
        for variant in rows[0][0].variants
    ]
    cells = [(quantity, point) for row in rows for quantity in row for point in section.points]
    values = (q.published(v, point) for q, point in cells for v in q.variants if not spec.x)
    if any(values) or any(list(q.claims(point)) for q, point in cells):
        handles.append(Line2D([], [], label="published", linestyle="", **styles.PUBLISHED))
    return handles


def _annotate(figure: Figure, section: Section, rows: list[Row]) -> None:
    width = int(figure.get_figwidth() * 16)
    title = f"{section.name}: {section.experiment.title}".removesuffix(": ")
    figure.suptitle(f"{textwrap.fill(title, width * 3 // 4)}\n({section.setting})")
    figure.legend(handles=_legend(section, rows), loc="outside right center", frameon=False)

    notes = ["Means of valid runs; whiskers are 95% intervals."]
    if section.abilities.runs_once and all(sample.repeatable for sample in section.samples):
        steady = any(sample.windows for sample in section.samples)
        notes = [f"One run each{'; whiskers are 95% intervals, from its windows' * steady}."]
    x = section.experiment.figure.x
    if x and not all(rows[0][0].is_fair(v, p) for v in section.variants for p in section.points):
        unfair = "Not every bar is a" if _in_bars(section) else "A hollow marker is no"
        notes.append(f"{unfair} fair comparison of peak speed; the table says why.")
    claims = (c for row in rows for p in section.points for c, _ in row[0].claims(p))
    if x and any(
        claim.take != "every" and len(claim.where.values().get(x, [])) != 1 for claim in claims
    ):
        notes.append("A published line or band is of the best point in its stretch.")
    text = " ".join([*notes, *section.experiment.notes])
    figure.supxlabel(textwrap.fill(text, width), size=7, color="#444444")


def _draw_panel(axes: Axes, section: Section, row: Row, points: list[Params]) -> None:
    spec = section.experiment.figure
    if spec.curve:
        charts.curves(axes, section, points[0], spec.curve)
    elif not spec.x:
        (charts.stack if spec.chart == "stack" else charts.bars)(axes, row, points[0])
    elif _in_bars(section):
        charts.groups(axes, row[0], points, spec.x)
    else:
        along = charts.marks if charts.names_along(section, spec.x) else charts.lines
        along(axes, row[0], points, spec.x)
    axes.grid(axis="y", color=styles.GRID)
    if row[0].form != "value" and not any(section.valid(section.baseline, p) for p in points):
        missing = f"{section.baseline} has no valid run here"
        axes.text(0.5, 0.7, missing, ha="center", transform=axes.transAxes)


def compose(section: Section) -> Figure:
    spec, panels, rows = section.experiment.figure, _panels(section), _rows(section)
    columns, width = min(len(panels), MAX_COLUMNS if spec.x else 3), 3.1
    bars = len(rows[0]) * len(rows[0][0].variants)
    if not spec.x and spec.chart != "stack" and bars > charts.MAX_NARROW_BARS:
        columns, width = 1, 9
    bands = -(-len(panels) // columns)
    size = (max(width * columns, 5.5) + 1.3, 2.6 * len(rows) * bands + 1.4)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(rows) * bands, columns, sharey="row", squeeze=False)

    for number, (title, points) in enumerate(panels.items()):
        band, column = divmod(number, columns)
        grid[band * len(rows)][column].set_title(textwrap.fill(title, int(width * 11)), size=9)
        for line, row in enumerate(rows, band * len(rows)):
            _draw_panel(grid[line][column], section, row, points)
    for line, axes in enumerate([] if spec.curve else grid):
        _scale(axes[0], rows[line % len(rows)])
    _annotate(figure, section, rows)
    return figure


def save(figure: Figure, directory: Path, stem: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    # Laying out takes longer than drawing, so do it once for all formats.
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    for kind in FORMATS:
        figure.savefig(directory / f"{stem}.{kind}", dpi=130, metadata=METADATA[kind])


def draw(section: Section, directory: Path, stem: str) -> Path:
    """Draws a section that has a valid sample, and returns the SVG."""
    with matplotlib.rc_context(SETTINGS):
        save(compose(section), directory, stem)
    return directory / f"{stem}.svg"
