"""One figure for each section: a row for each metric, and a column for each kind of machine."""

import textwrap
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from flexlab import variants
from flexlab.analysis import labels
from flexlab.analysis.sections import BEST, Section
from flexlab.experiment import Params
from flexlab.metrics import get as metric_of

FORMATS = ("svg", "pdf", "png")
MAX_COLUMNS = 6
LINEAR_SPAN_OF_LINES, LINEAR_SPAN_OF_BARS = 20, 200
# More bars than fit beside one another get a row for each panel.
MAX_NARROW_BARS = 9

STYLES = {name: (variant.colour, variant.marker) for name, variant in variants.VARIANTS.items()}
OTHER_STYLE = (variants.Variant.colour, variants.Variant.marker)
HATCHES = {"s": "", "^": "xxx", "o": "////", "D": "....", "v": "\\\\\\"}
DASHES = {"s": "--", "^": "-.", "o": "-", "D": ":", "v": "-"}
PLAIN = "{x:,.10g}"
PUBLISHED: dict[str, Any] = {
    **{"marker": "X", "linestyle": "", "markersize": 7},
    **{"color": "black", "markeredgecolor": "white", "markeredgewidth": 0.7},
}

SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,
    "svg.hashsalt": "flexlab",
    "pdf.fonttype": 42,
}
# Without dates, redrawing the same samples gives the same files.
METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def _panels(section: Section) -> dict[str, list[Params]]:
    panels: dict[str, list[Params]] = {}
    for point in section.points:
        rest = {key: value for key, value in point.items() if key != section.experiment.figure.x}
        panels.setdefault(labels.point(rest), []).append(point)
    return panels


def _position(section: Section, variant: str, point: Params, x: str) -> float:
    measured = section.values(variant, point, section.experiment.figure.measured_x or "")
    return fmean(measured) if measured else int(point[x])


def _span(section: Section, variant: str, point: Params, metric: str) -> tuple[float, float]:
    """The 95% interval. Nothing that is drawn here can be below 0, unless its mean is."""
    estimate = section.estimate(variant, point, metric)
    assert estimate
    low, high = estimate.interval or (estimate.value, estimate.value)
    return max(low, min(estimate.value, 0)), high


def _mark(
    axes: Axes, section: Section, variant: str, point: Params, metric: str, at: float
) -> None:
    colour, marker = STYLES.get(variant, OTHER_STYLE)
    mean = section.mean(variant, point, metric)
    doubtful = metric_of(metric).needs != "nothing" and section.caveats(variant, point)
    axes.vlines(at, *_span(section, variant, point, metric), color=colour, linewidth=1)
    face = "white" if doubtful else colour
    axes.plot(at, mean or 0, marker, color=colour, markerfacecolor=face, ms=5)


def _names_along(section: Section, x: str) -> list[str]:
    """In the experiment's order. Empty if `x` is a number."""
    present = [v for point in section.points if isinstance(v := point.get(x), str) and v != BEST]
    listed = section.experiment.sweeps.values().get(x, [])
    return [str(name) for name in dict.fromkeys([*listed, *present]) if name in present]


def _draw_names(axes: Axes, section: Section, points: list[Params], metric: str, x: str) -> None:
    """Names have no order, so no line joins them."""
    names = _names_along(section, x)
    for offset, variant in enumerate(section.variants):
        shift = 0.5 * ((offset + 0.5) / len(section.variants) - 0.5)
        for point in points:
            if point.get(x) in names and section.values(variant, point, metric):
                _mark(axes, section, variant, point, metric, names.index(str(point[x])) + shift)
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.set_xlabel(labels.name(x))


def _line_style(variant: str) -> dict[str, Any]:
    colour, marker = STYLES.get(variant, OTHER_STYLE)
    return {"color": colour, "linestyle": DASHES[marker], "linewidth": 1.4}


def _draw_lines(axes: Axes, section: Section, points: list[Params], metric: str, x: str) -> None:
    points = [point for point in points if isinstance(point.get(x), int)]
    for variant in section.variants:
        runs = [
            (point, _position(section, variant, point, x), values)
            for point in points
            if (values := section.values(variant, point, metric))
        ]
        axes.plot([at for _, at, _ in runs], [fmean(v) for *_, v in runs], **_line_style(variant))
        for point, at, _ in runs:
            _mark(axes, section, variant, point, metric, at)

    if measured := section.experiment.figure.measured_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(PLAIN)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlabel(f"{labels.name(measured)}, as measured")
        return
    ticks = sorted({int(p[x]) for p in section.points if isinstance(p.get(x), int)})
    if ticks and ticks[0] > 0:
        axes.set_xscale("log", base=2)
        axes.set_xlim(ticks[0] / 1.5, ticks[-1] * 1.5)
    # A tick that is not a power of two would collide with its neighbours.
    shown = [tick for tick in ticks if tick.bit_count() == 1 or len(ticks) < 6]
    axes.set_xticks(shown, [str(tick) for tick in shown])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(labels.name(x))


def _bar_style(variant: str) -> dict[str, Any]:
    colour, marker = STYLES.get(variant, OTHER_STYLE)
    return {"facecolor": colour, "hatch": HATCHES[marker], "edgecolor": "white", "linewidth": 0}


def _draw_bars(axes: Axes, section: Section, point: Params, metrics: list[str]) -> None:
    width = 0.7 / len(section.variants)
    size = 5 if len(metrics) * len(section.variants) > 2 * MAX_NARROW_BARS else 7
    for offset, variant in enumerate(section.variants):
        for position, metric in enumerate(metrics):
            if values := section.values(variant, point, metric):
                at = position + (offset + 0.5) * width - 0.35
                axes.bar(at, fmean(values), width, **_bar_style(variant))
                low, high = _span(section, variant, point, metric)
                axes.vlines(at, low, high, color="black", linewidth=1)
                text = labels.number(fmean(values), metric)
                # The numbers would collide with the published marks. The table has both.
                if not section.experiment.published:
                    axes.text(at, high, text, ha="center", va="bottom", size=size)
                theirs = section.experiment.published_value(variant, point, metric)
                if theirs is not None:
                    axes.plot(at, theirs, **PUBLISHED)
    line = 12 if len(metrics) < 5 else 7
    names = [labels.name(metric) for metric in metrics]
    if len(metrics) >= 5:
        names = [name.replace("instructions", "instr.") for name in names]
    axes.set_xticks(
        range(len(metrics)), [textwrap.fill(name, line, break_long_words=False) for name in names]
    )


def _draw_curves(axes: Axes, section: Section, point: Params, prefix: str) -> None:
    for variant in section.variants:
        curve = section.curve(variant, point)
        _, marker = STYLES.get(variant, OTHER_STYLE)
        axes.plot(list(curve), list(curve.values()), marker=marker, ms=4, **_line_style(variant))
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter(PLAIN)
    axes.set_xlabel("User cycles since the call")
    axes.set_ylabel(labels.name(prefix.removesuffix("_at")))
    axes.grid(axis="y", color="#e4e4e4")


def _scale(row: list[Axes], section: Section, metrics: list[str], span: int) -> None:
    """From zero, unless the values span so much that the small ones would vanish."""
    values = [
        value
        for variant in section.variants
        for point in section.points
        for metric in metrics
        for theirs in [section.experiment.published_value(variant, point, metric)]
        for value in [*section.observations(variant, point, metric), *filter(None, [theirs])]
    ]
    if values and min(values) > 0 and max(values) > span * min(values):
        row[0].set_yscale("log")
        row[0].set_ylim(min(values) / 1.5, max(values) * 1.8)
        # Powers of ten alone could leave the axis with one tick.
        steps = (1,) if max(values) > 1000 * min(values) else (1, 2, 5)
        row[0].yaxis.set_major_locator(LogLocator(subs=steps))
        row[0].yaxis.set_minor_locator(NullLocator())
    else:
        row[0].set_ylim(0, 1.12 * max([*values, 1e-9]))
    row[0].yaxis.set_major_formatter(PLAIN)
    row[0].set_ylabel(labels.name(metrics[0]) if len(metrics) == 1 else labels.unit(metrics))


def _annotate(figure: Figure, section: Section) -> None:
    width = int(figure.get_figwidth() * 16)
    title = f"{section.name}: {section.experiment.title}".removesuffix(": ")
    figure.suptitle(f"{textwrap.fill(title, width * 3 // 4)}\n({section.setting})")

    handles: list[Artist] = []
    for variant in section.variants:
        _, marker = STYLES.get(variant, OTHER_STYLE)
        if section.experiment.figure.x or section.experiment.figure.curve:
            handles.append(Line2D([], [], marker=marker, label=variant, **_line_style(variant)))
        else:
            handles.append(Patch(label=variant, **_bar_style(variant)))
    if section.experiment.published:
        handles.append(Line2D([], [], label="published", **PUBLISHED))
    figure.legend(handles=handles, loc="outside right center", frameon=False)

    method = "Means of valid runs; whiskers are 95% intervals."
    if section.abilities.runs_once:
        steady = any(sample.windows for sample in section.samples)
        method = (
            "One run each; whiskers are 95% intervals, from its windows."
            if steady
            else "One run each."
        )
    notes = [method, *section.experiment.notes]
    if any(section.caveats(v, point) for v in section.variants for point in section.points):
        notes.insert(1, "A hollow marker is no fair comparison of peak speed; the table says why.")
    figure.supxlabel(textwrap.fill(" ".join(notes), width), size=7, color="#444444")


def _compose(section: Section) -> Figure:
    spec, panels = section.experiment.figure, _panels(section)
    rows, columns = len(spec.metrics) if spec.x else 1, min(len(panels), MAX_COLUMNS)
    width = 3.1
    if not spec.x:
        columns = min(columns, 3)
        if len(spec.metrics) * len(section.variants) > MAX_NARROW_BARS:
            columns, width = 1, 9
    bands = -(-len(panels) // columns)
    size = (max(width * columns, 5.5) + 1.3, 2.6 * rows * bands + 1.4)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows * bands, columns, sharey="row", squeeze=False)

    for number, (title, points) in enumerate(panels.items()):
        band, column = divmod(number, columns)
        grid[band * rows][column].set_title(textwrap.fill(title, int(width * 11)), size=9)
        if spec.curve:
            _draw_curves(grid[band][column], section, points[0], spec.curve)
            continue
        if not spec.x:
            _draw_bars(grid[band][column], section, points[0], spec.metrics)
            continue
        for row, metric in enumerate(spec.metrics, band * rows):
            along = _draw_names if _names_along(section, spec.x) else _draw_lines
            along(grid[row][column], section, points, metric, spec.x)
            grid[row][column].grid(axis="y", color="#e4e4e4")
    for row, axes in enumerate([] if spec.curve else grid):
        if spec.x:
            _scale(list(axes), section, [spec.metrics[row % rows]], LINEAR_SPAN_OF_LINES)
        else:
            _scale(list(axes), section, spec.metrics, LINEAR_SPAN_OF_BARS)
    _annotate(figure, section)
    return figure


def draw(section: Section, directory: Path, stem: str) -> None:
    """Needs a section with a valid sample."""
    directory.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(SETTINGS):
        figure = _compose(section)
        # Laying out takes longer than drawing, so do it once for all formats.
        figure.draw_without_rendering()
        figure.set_layout_engine(None)
        for kind in FORMATS:
            figure.savefig(directory / f"{stem}.{kind}", dpi=130, metadata=METADATA[kind])
