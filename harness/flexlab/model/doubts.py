"""Likely mistakes in an experiment. They are only warnings, since the runs are still sound."""

import difflib
from collections.abc import Iterator, Sequence

from flexlab import metrics
from flexlab.model.experiment import Experiment, Grid, Params


def _metrics(form: Experiment) -> Iterator[str]:
    figure = form.figure
    places = {
        "figure": [*figure.metrics, *filter(None, [figure.measured_x, figure.curve])],
        "claims": [claim.metric for claim in form.claims],
        "published": [name for entry in form.published for name in entry.values],
    }
    for place, names in places.items():
        for name in (name for name in names if not metrics.declared(name)):
            nearest = difflib.get_close_matches(name, metrics.METRICS, n=1)
            hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
            yield f"{place}: unknown metric '{name}'.{hint}"


def _axes(form: Experiment) -> Iterator[str]:
    grids = [form.sweeps, *(grid for profile in form.profiles.values() for grid in profile.grids)]
    swept = sorted({name for grid in grids for name in grid.values()})
    axes = [("figure.x", form.figure.x), ("figure.best_of", form.figure.best_of)]
    for place, name in [*axes, *(("claims.each", claim.each) for claim in form.claims)]:
        if name and name not in swept:
            hint = " or ".join(f"'{other}'" for other in swept)
            yield f"{place}: '{name}' is not swept." + (f" Did you mean {hint}?" if hint else "")


def _why_none(where: Grid, points: list[Params]) -> str:
    for name, wanted in where.values().items():
        if not (values := list(dict.fromkeys(point[name] for point in points if name in point))):
            return f"{name} is not swept"
        if not set(wanted) & set(values):
            return f"{name} takes only {', '.join(map(str, values))}"
    return "no profile has those values together"


def _unmatched(forms: Sequence[Experiment]) -> Iterator[str]:
    """Yields a warning for each claim or published figure that matches no point on any backend."""
    points = [point for form in forms for point in form.all_points()]
    for form in forms:
        for claim in (claim for claim in form.claims if not any(map(claim.is_about, points))):
            where = Grid.model_validate({"mitigations": "off"} | claim.where.values())
            yield f"the claim {claim.text!r} matches no point: {_why_none(where, points)}."
        for entry in form.published:
            if not any(map(entry.where.contains, points)):
                yield f"published: `where` matches no point: {_why_none(entry.where, points)}."


def about(forms: Sequence[Experiment]) -> list[str]:
    """Returns the warnings about an experiment, given its form on each backend."""
    found = [doubt for form in forms for doubt in (*_metrics(form), *_axes(form))]
    return list(dict.fromkeys([*found, *_unmatched(forms)]))
