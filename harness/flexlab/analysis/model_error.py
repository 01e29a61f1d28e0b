"""How far modelled cycles are from simulated ones, wherever both have measured a point."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, TypeAdapter

from flexlab.analysis import labels
from flexlab.analysis.comparison import compare
from flexlab.analysis.sections import BEST, Section
from flexlab.model.experiment import Grid, Name, Names, Params
from flexlab.model.hardware import ARRAYS
from flexlab.model.records import Sample
from flexlab.model.tomlfile import Table, read_toml

FITTED = Path(__file__).with_name("fitted.toml")
# It ships with the package, for users who have no records of the simulator.
SUMMARY = Path(__file__).with_suffix(".json")
CYCLES, BUSY = "cycles_per_op", "busy_cycles_per_op"
# The keys of a machine file in which the two must agree.
MACHINE = ("ghz", "line_bytes", "memory_cycles", "trap_cycles", "prefetch", *ARRAYS[:4])


class Fitted(Table):
    experiment: Name
    variants: Names | None = None
    where: Grid = Grid()

    def covers(self, experiment: str, variant: str, point: Params) -> bool:
        named = experiment == self.experiment and variant in (self.variants or [variant])
        return named and self.where.contains(point)


@dataclass(frozen=True)
class Pair:
    reference: float
    model: float

    @property
    def error(self) -> float:
        return self.model / self.reference - 1


@dataclass(frozen=True)
class PointError:
    reference: Section
    model: Section
    variant: str
    point: Params
    fitted: bool
    cycles: Pair
    busy: Pair | None  # where the server idles
    speed_up: Pair | None  # over the baseline, in busy cycles if that idles


class Spread(BaseModel):
    """Of the errors' sizes."""

    points: int
    mean: float
    worst: float

    def __str__(self) -> str:
        return f"{self.mean:.1%} on average and {self.worst:.1%} at worst"


class Summary(BaseModel):
    """Of the unseen points alone."""

    reference: str
    cycles: Spread
    speed_ups: Spread | None = None


Summaries = TypeAdapter(dict[str, Summary])


def load_fitted() -> list[Fitted]:
    return [Fitted.model_validate(entry) for entry in read_toml(FITTED).get("fitted", [])]


def _is_steady(samples: Sequence[Sample]) -> bool:
    """A microbenchmark, which has no server, needs no windows."""
    return bool(samples) and all(s.windows or "server_idle" not in s.metrics for s in samples)


def _work(section: Section) -> str:
    machine, experiment = [section.machine.get(key) for key in MACHINE], section.experiment
    return json.dumps(
        [experiment.workload, experiment.settings, section.label, machine], sort_keys=True
    )


def _pair(reference: Section, model: Section, variant: str, at: Params, metric: str) -> Pair | None:
    first, second = (section.mean(variant, at, metric) for section in (reference, model))
    return Pair(first, second) if first and second else None


def _speed_up(reference: Section, model: Section, variant: str, point: Params) -> Pair | None:
    against = reference.baseline
    if variant == against or not _is_steady(reference.valid(against, point)):
        return None
    first = compare(reference, variant, point)
    second = first and compare(model, variant, point, against, first.metric)
    return Pair(first.speed_up.value, second.speed_up.value) if first and second else None


def _traps_for_tls(section: Section) -> bool:
    return any(sample.metrics.get("tls_traps_per_op", 0) > 0.1 for sample in section.samples)


def _against(
    reference: Section, models: Sequence[Section], fitted: Sequence[Fitted]
) -> Iterator[PointError]:
    def likeness(model: Section) -> tuple[bool, bool]:
        """A machine file can have the model trap where the reference has to."""
        return _traps_for_tls(model) == _traps_for_tls(reference), model.name == reference.name

    points = [point for point in reference.points if BEST not in point.values()]
    for model in sorted(models, key=likeness, reverse=True):
        for point, variant in product(points, reference.variants):
            samples = reference.valid(variant, point)
            cycles = _pair(reference, model, variant, point, CYCLES)
            if not cycles or not _is_steady(samples):
                continue
            names = reference.name, model.name
            seen = any(f.covers(name, variant, point) for f in fitted for name in names)
            busy = _pair(reference, model, variant, point, BUSY)
            busy = busy if reference.is_idle(variant, point) else None
            speed_up = _speed_up(reference, model, variant, point)
            yield PointError(reference, model, variant, point, seen, cycles, busy, speed_up)


def measure(sections: Sequence[Section], fitted: Sequence[Fitted]) -> list[PointError]:
    """Two experiments can share a point. It counts once, and as fitted if either is."""
    ranked = sorted(sections, key=lambda section: section.rank, reverse=True)
    errors: list[PointError] = []
    for reference in (section for section in ranked if section.abilities.time == "simulated"):
        models = [
            s for s in ranked if s.abilities.time == "modelled" and _work(s) == _work(reference)
        ]
        errors += _against(reference, models, fitted)

    alike: dict[str, list[PointError]] = defaultdict(list)
    for e in errors:
        alike[repr((e.model.backend, e.variant, e.point, _work(e.reference)))].append(e)
    unique = [replace(each[0], fitted=any(e.fitted for e in each)) for each in alike.values()]
    return sorted(unique, key=lambda error: labels.natural_order(error.reference.name))


def _spread(pairs: Sequence[Pair]) -> Spread:
    sizes = [abs(pair.error) for pair in pairs]
    return Spread(points=len(sizes), mean=round(fmean(sizes), 4), worst=round(max(sizes), 4))


def summarise(errors: Sequence[PointError]) -> dict[str, Summary]:
    """For each model. Idle time is the link's, and would make a server that waits look exact."""
    summaries = {}
    for backend in sorted({error.model.backend for error in errors if not error.fitted}):
        unseen = [e for e in errors if e.model.backend == backend and not e.fitted]
        speed_ups = [error.speed_up for error in unseen if error.speed_up]
        summaries[backend] = Summary(
            reference=unseen[0].reference.backend,
            cycles=_spread([error.busy or error.cycles for error in unseen]),
            speed_ups=_spread(speed_ups) if speed_ups else None,
        )
    return summaries


def shipped() -> dict[str, Summary]:
    return Summaries.validate_json(SUMMARY.read_bytes())


def sentence(backend: str, summary: Summary | None) -> str:
    if not summary:
        return f"The error of {backend} is unmeasured."
    speed_ups = f", and its speed-ups by {summary.speed_ups}" if summary.speed_ups else ""
    points = f"{summary.cycles.points} point{'s' * (summary.cycles.points > 1)}"
    return (
        f"On {points} that it was not fitted to, {backend}'s cycles differ from "
        f"{summary.reference}'s by {summary.cycles}{speed_ups}."
    )


def note(section: Section) -> str:
    """To stand beside each verdict of a model. Empty for any other backend."""
    if section.abilities.time != "modelled":
        return ""
    if not (summary := shipped().get(section.backend)):
        return "modelled; its error is unmeasured"
    worst = [f"{summary.cycles.worst:.1%} in cycles"]
    worst += [f"{summary.speed_ups.worst:.1%} in speed-up"] if summary.speed_ups else []
    return f"modelled; off {summary.reference} by up to {' and '.join(worst)}"
