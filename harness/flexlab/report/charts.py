"""One panel of a figure, in each of the kinds of chart that the papers use."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from flexlab.analysis import labels
from flexlab.analysis.sections import BEST, Section
from flexlab.analysis.stats import Estimate
from flexlab.model.experiment import Params
from flexlab.report import styles
from flexlab.report.quantities import Quantity

# With more bars than this, each panel gets a row of the figure to itself.
MAX_NARROW_BARS = 9
GROUP_WIDTH = 0.7

Placed = list[tuple[Params, float]]


def _span(estimate: Estimate) -> tuple[float, float]:
    """Returns the 95% interval to draw. It is cut off at 0, unless the mean is below 0."""
    low, high = estimate.interval or (estimate.value, estimate.value)
    return max(low, min(estimate.value, 0)), high


def _mark(axes: Axes, quantity: Quantity, variant: str, point: Params, at: float) -> None:
    if not (estimate := quantity.at(variant, point)):
        return
    colour, marker = styles.of(variant)
    face = colour if quantity.is_fair(variant, point) else "white"
    axes.vlines(at, *_span(estimate), color=colour, linewidth=1)
    axes.plot(at, estimate.value, marker, color=colour, markerfacecolor=face, ms=5)


def _bar(axes: Axes, estimate: Estimate, variant: str, group: int, among: list[str]) -> float:
    """Draws one bar, and returns its x coordinate."""
    width = GROUP_WIDTH / len(among)
    at = group + (among.index(variant) + 0.5) * width - GROUP_WIDTH / 2
    axes.bar(at, estimate.value, width, **styles.bar(variant))
    axes.vlines(at, *_span(estimate), color="black", linewidth=1)
    return at


def _claims(axes: Axes, quantity: Quantity, placed: Placed) -> None:
    """Draws the published figures. One that covers several points is a line or band across them."""
    places: dict[tuple[float, ...], list[float]] = {}
    for point, at in placed:
        for _, ends in quantity.claims(point):
            places.setdefault(tuple(ends), []).append(at)
    for (low, high), xs in places.items():
        across = [min(xs), max(xs)]
        if across[0] == across[1]:
            axes.plot(across, [low, high], **styles.PUBLISHED)
            continue
        axes.fill_between(across, low, high, color="black", alpha=0.08, linewidth=0)
        for height in {low, high}:
            axes.plot(across, [height] * 2, **styles.PUBLISHED)
    if quantity.form == "ratio":
        axes.axhline(1, **styles.line(quantity.section.baseline) | {"linewidth": 0.8})


def names_along(section: Section, x: str) -> list[str]:
    """Returns the values of `x` that are names, in the experiment's order."""
    present = [v for point in section.points if isinstance(v := point.get(x), str) and v != BEST]
    listed = section.experiment.sweeps.values().get(x, [])
    return [str(name) for name in dict.fromkeys([*listed, *present]) if name in present]


def marks(axes: Axes, quantity: Quantity, points: list[Params], x: str) -> None:
    """Draws markers along an `x` whose values are names. Those have no order, so no line."""
    names = names_along(quantity.section, x)
    placed: Placed = [(p, names.index(str(p[x]))) for p in points if p.get(x) in names]
    for offset, variant in enumerate(quantity.variants):
        shift = 0.5 * ((offset + 0.5) / len(quantity.variants) - 0.5)
        for point, at in placed:
            _mark(axes, quantity, variant, point, at + shift)
    _claims(axes, quantity, placed)
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.set_xlabel(labels.name(x))


def groups(axes: Axes, quantity: Quantity, points: list[Params], x: str) -> None:
    """A group of bars for each value of `x`."""
    placed: Placed = [(point, at) for at, point in enumerate(p for p in points if x in p)]
    for point, at in placed:
        for variant in quantity.variants:
            if estimate := quantity.at(variant, point):
                _bar(axes, estimate, variant, int(at), quantity.variants)
    _claims(axes, quantity, placed)
    axes.set_xticks(range(len(placed)), [str(point[x]) for point, _ in placed])
    axes.set_xlabel(labels.name(x))


def _number_axis(axes: Axes, section: Section, x: str) -> None:
    axes.set_xlabel(labels.name(x))
    if measured := section.experiment.figure.measured_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(styles.PLAIN)
        axes.set_xlabel(f"{labels.name(measured)}, as measured")
    elif x == "rate":
        # The axis is linear, so that throughput that follows the offered rate is a straight line.
        axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter(styles.PLAIN)
    else:
        ticks = sorted({int(p[x]) for p in section.points if isinstance(p.get(x), int)})
        if ticks and ticks[0] > 0:
            axes.set_xscale("log", base=2)
            axes.set_xlim(ticks[0] / 1.5, ticks[-1] * 1.5)
        # Labels collide if they are nearer than a factor of two, or than a sixth of the axis.
        apart = max(2, (ticks[-1] / max(ticks[0], 1)) ** (1 / 6)) if len(ticks) > 4 else 1
        shown: list[int] = []
        for tick in ticks:
            if not shown or tick >= apart * shown[-1]:
                shown.append(tick)
        axes.set_xticks(shown, [str(tick) for tick in shown])
    axes.xaxis.set_minor_locator(NullLocator())


def lines(axes: Axes, quantity: Quantity, points: list[Params], x: str) -> None:
    section, points = quantity.section, [p for p in points if isinstance(p.get(x), int)]
    measured = section.experiment.figure.measured_x or ""
    everywhere: Placed = []
    for variant in quantity.variants:
        xs = [section.mean(variant, point, measured) or int(point[x]) for point in points]
        # A line across a point that was not measured would pass for a measurement.
        ys = [y.value if (y := quantity.at(variant, point)) else math.nan for point in points]
        placed = [(p, at) for p, at in zip(points, xs, strict=True) if quantity.at(variant, p)]
        axes.plot(xs, ys, **styles.line(variant))
        if quantity.form == "loss":
            axes.fill_between(xs, ys, color=styles.of(variant)[0], alpha=0.2, linewidth=0)
        for point, at in placed:
            _mark(axes, quantity, variant, point, at)
        everywhere += placed
    _claims(axes, quantity, everywhere)
    _number_axis(axes, section, x)


def bars(axes: Axes, quantities: Sequence[Quantity], point: Params) -> None:
    """A group of bars for each metric."""
    among = quantities[0].variants
    size = 5 if len(quantities) * len(among) > 2 * MAX_NARROW_BARS else 7
    stated = any(q.published(variant, point) for q in quantities for variant in among)
    for group, quantity in enumerate(quantities):
        for variant in among:
            if not (estimate := quantity.at(variant, point)):
                continue
            at = _bar(axes, estimate, variant, group, among)
            if (theirs := quantity.published(variant, point)) is not None:
                axes.plot(at, theirs, **styles.PUBLISHED)
            # The numbers would collide with the published marks. The table has both.
            if not stated:
                text = labels.number(estimate.value, quantity.metric)
                axes.text(at, _span(estimate)[1], text, ha="center", va="bottom", size=size)
    _claims(axes, quantities[0], [])
    names = [labels.name(quantity.metric) for quantity in quantities]
    if many := len(names) >= 5:
        names = [name.replace("instructions", "instr.") for name in names]
    wrapped = [textwrap.fill(name, 7 if many else 12, break_long_words=False) for name in names]
    axes.set_xticks(range(len(names)), wrapped)


def stack(axes: Axes, quantities: Sequence[Quantity], point: Params) -> None:
    """A bar for each variant, of parts that make up a whole."""
    among = quantities[0].variants
    for at, variant in enumerate(among):
        bottom = 0.0
        for number, quantity in enumerate(quantities):
            if estimate := quantity.at(variant, point):
                axes.bar(at, estimate.value, GROUP_WIDTH, bottom, **styles.layer(number))
                low, high = (bottom + end for end in _span(estimate))
                axes.vlines(at + (number - 1) / 10, low, high, color="black", linewidth=1)
                bottom += estimate.value
    axes.set_xticks(range(len(among)), among)


def curves(axes: Axes, section: Section, point: Params, prefix: str) -> None:
    for variant in section.variants:
        curve, marker = section.curve(variant, point), styles.of(variant)[1]
        axes.plot(list(curve), list(curve.values()), marker=marker, ms=4, **styles.line(variant))
        if recovery := Quantity(section, "cycles_behind").published(variant, point):
            axes.plot([recovery] * 2, [0, max(curve.values(), default=0)], **styles.PUBLISHED)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.xaxis.set_major_formatter(styles.PLAIN)
    axes.set_xlabel("User cycles since the call")
    axes.set_ylabel(labels.name(prefix.removesuffix("_at")))
