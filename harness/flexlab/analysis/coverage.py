"""Which points a claim is about, and which of them have not been measured."""

from collections.abc import Sequence

from flexlab.analysis import labels
from flexlab.analysis.sections import BEST
from flexlab.model.experiment import Claim, Experiment, Params, varied

NAMED = 2


def domain(experiment: Experiment, claim: Claim) -> list[Params]:
    """The full profile's points, and any value that the claim names and that profile lacks."""
    points = [p for p in experiment.points(experiment.profile("full")) if claim.is_about(p)]
    points = points or [p for p in experiment.all_points() if claim.is_about(p)]
    for name, values in claim.where.values().items():
        lacking = [v for v in values if all(point.get(name) != v for point in points)]
        points += [point | {name: value} for point in points[:1] for value in lacking]
    if best_of := experiment.figure.best_of:
        points = [point | {best_of: BEST} for point in points]
    return [dict(items) for items in dict.fromkeys(tuple(sorted(p.items())) for p in points)]


def is_universal(claim: Claim) -> bool:
    """Whether it speaks of every point, as "leads from 64 connections" does, or of the best."""
    unbounded = claim.high if claim.take == "lowest" else claim.low
    return claim.take == "every" or unbounded is None


def describe(missing: Sequence[Params], points: Sequence[Params]) -> str:
    shown = varied(list(points))
    names = [labels.point({k: v for k, v in p.items() if k in shown}) for p in missing[:NAMED]]
    more = f"; and {len(missing) - NAMED} more" if len(missing) > NAMED else ""
    return f"It is about {len(points)} points, and lacks a fair run at {'; '.join(names)}{more}."
