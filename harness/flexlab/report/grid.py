"""The grid: our design against its baseline, for every server, number of cores and load."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, TwoSlopeNorm
from matplotlib.figure import Figure

from flexlab.analysis import labels
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.sections import Section
from flexlab.report import figures
from flexlab.report.tables import Rows, without_empty_columns

STEM = "grid"
# The lowest acceptable speed-up: a library that stands aside may cost 3%.
FLOOR = 0.97
HEADLINE = (1, 256)
PACE, MEMORY = "cycles_per_op", "server_memory_kb"
COLOURS = LinearSegmentedColormap.from_list(STEM, ["#D55E00", "white", "#56B4E9"])
MEANING = (
    "Each cell is the speed-up of our design over the same server without FlexSC, each at the best "
    "of the settings that were tried. A star marks busy time, which is compared where the "
    f"baseline idles. A cell is bold if its whole interval is below {FLOOR}. A blank one has no "
    "valid run, and one with a question mark was too unsteady for a figure."
)

Cells = dict[tuple[int, int], Comparison]


def _cells(section: Section) -> Cells:
    """Returns the section's comparisons, by cores and clients."""
    return {
        (int(point["cores"]), int(point["concurrency"])): found
        for point in section.points
        if section.is_best(point) and point.get("mitigations") == "off"
        if (found := compare(section, section.experiment.variants[-1], point))
    }


def has(section: Section) -> bool:
    return section.name.startswith(f"{STEM}-") and bool(_cells(section))


def _by_place(sections: Sequence[Section]) -> dict[str, dict[str, Cells]]:
    """Returns the cells by backend and machine, the highest-ranked first, and then by server."""
    places: dict[str, dict[str, Cells]] = {}
    for section in sorted(sections, key=lambda section: section.rank[:-1], reverse=True):
        if has(section):
            servers = places.setdefault(section.place, {})
            servers.setdefault(section.experiment.title, _cells(section))
    return places


def _draw_panel(axes: Axes, servers: dict[str, Cells], cores: int, loads: list[int]) -> None:
    rows = [[cells.get((cores, load)) for load in loads] for cells in servers.values()]
    values = [[cell.speed_up.value if cell else 1 for cell in row] for row in rows]
    axes.pcolor(values, cmap=COLOURS, norm=TwoSlopeNorm(1, 0.7, 1.7), edgecolors="white")
    for y, row in enumerate(rows):
        for x, cell in ((x, cell) for x, cell in enumerate(row) if cell):
            text = f"{cell.speed_up.value:.2f}{'*' * cell.in_busy_time}"
            text = "?" if labels.estimate(cell.speed_up) == labels.UNSTEADY else text
            weight = "bold" if cell.speed_up.bounds[1] < FLOOR else "normal"
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", size=8, weight=weight)
    axes.set_xticks([x + 0.5 for x in range(len(loads))], map(str, loads))
    axes.set_yticks([y + 0.5 for y in range(len(rows))], servers)
    axes.set(title=f"{cores} core{'s' * (cores > 1)}", xlabel="Clients", ylim=(len(rows), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(sections: Sequence[Section], directory: Path) -> Path | None:
    """Returns the SVG, or None if no experiment of the grid has been run."""
    if not (places := _by_place(sections)):
        return None
    place, servers = next(iter(places.items()))
    keys = [key for cells in servers.values() for key in cells]
    all_cores, loads = (sorted(set(values)) for values in zip(*keys, strict=True))
    size = (max(0.5 * len(loads) * len(all_cores), 3) + 2.5, 0.33 * len(servers) + 1.3)
    with matplotlib.rc_context(figures.SETTINGS):
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(1, len(all_cores), sharey=True, squeeze=False)[0]
        for axes, cores in zip(panels, all_cores, strict=True):
            _draw_panel(axes, servers, cores, loads)
        figure.suptitle(f"Speed-up over the baseline ({place})", wrap=True)
        figures.save(figure, directory, STEM)
    return directory / f"{STEM}.svg"


def _shown(found: Comparison | None) -> str:
    return f"{labels.estimate(found.speed_up)}{'*' * found.in_busy_time}" if found else ""


def _at(found: Comparison) -> str:
    return f"at cores {found.point['cores']}, clients {found.point['concurrency']}"


def _worst(cells: Iterable[Comparison | None]) -> str:
    if not (found := min(filter(None, cells), key=lambda c: c.speed_up.value, default=None)):
        return ""
    return f"{_shown(found)} {_at(found)}"


def _memory(cells: Cells) -> str:
    """Describes the server's memory at the cell where FlexSC adds the most."""

    def sides(c: Comparison) -> list[float]:
        return [(c.section.mean(v, c.point, MEMORY) or 0) / 1024 for v in (c.against, c.variant)]

    most = max(cells.values(), key=lambda cell: sides(cell)[1] - sides(cell)[0])
    before, after = sides(most)
    return f"{before:.1f} to {after:.1f} MB, {_at(most)}" if before and after else ""


def table(sections: Sequence[Section]) -> Rows:
    """Each server's worst cell, and its cell for one core and 256 clients in every place."""
    places = _by_place(sections)
    others = list(places.items())[1:]
    rows = [["Server", "Worst cell", "Worst in throughput alone", "One core, 256 clients"]]
    rows[0] += ["With mitigations", *(f"On {place}" for place, _ in others), "Most added memory"]
    for server, cells in next(iter(places.values()), {}).items():
        paced = (compare(c.section, c.variant, c.point, metric=PACE) for c in cells.values())
        usual = cells.get(HEADLINE)
        beside = [usual, usual and usual.mitigated]
        beside += [servers.get(server, {}).get(HEADLINE) for _, servers in others]
        worst = _worst(cells.values()), _worst(paced)
        rows.append([server, *worst, *map(_shown, beside), _memory(cells)])
    return without_empty_columns(rows)
