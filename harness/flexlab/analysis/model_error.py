"""How far a model is from gem5, or from the real machine that it was made to resemble."""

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
from flexlab.model import hardware
from flexlab.model.experiment import Grid, Name, Names, Params
from flexlab.model.records import Sample
from flexlab.model.tomlfile import Table, read_toml

FITTED = Path(__file__).with_name("fitted.toml")
# The models' errors ship with the package, for users who have no records of the references.
SUMMARY = Path(__file__).with_suffix(".json")
CYCLES, BUSY = "cycles_per_op", "busy_cycles_per_op"
UNMEASURED = "no error was measured for this machine"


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
    cycles: Pair  # busy cycles if the server idles, since idle time depends on the link
    speed_up: Pair | None


class Spread(BaseModel):
    """The mean and the worst of the absolute errors."""

    points: int
    mean: float
    worst: float

    def __str__(self) -> str:
        return f"{self.mean:.1%} on average and {self.worst:.1%} at worst"


class Summary(BaseModel):
    """A modelled machine's errors, from only the points that the model was not fitted to."""

    machine: str
    reference: str
    cycles: Spread
    speed_ups: Spread | None = None

    def __str__(self) -> str:
        speed_ups = self.speed_ups
        more = f", and {speed_ups.points} speed-ups by {speed_ups}" if speed_ups else ""
        return (
            f"At {self.cycles.points} points that it was not fitted to, the model of "
            f"{self.machine} differs from {self.reference} in cycles by {self.cycles}{more}."
        )


Summaries = TypeAdapter(dict[str, Summary])


def load_fitted() -> list[Fitted]:
    return [Fitted.model_validate(entry) for entry in read_toml(FITTED).get("fitted", [])]


def _work(section: Section) -> str:
    experiment = section.experiment
    return json.dumps([experiment.workload, experiment.settings, section.label], sort_keys=True)


def _is_model_of(model: Section, reference: Section) -> bool:
    if model.abilities.time != "modelled" or _work(model) != _work(reference):
        return False
    if model.sweeps_machine or reference.sweeps_machine:
        return False
    if not reference.abilities.as_it_is:
        return reference.abilities.time == "simulated" and model.processor == reference.processor
    title, hosts = model.machine.get("title", ""), [facts.host for facts in model.provenance]
    return title.endswith(hardware.MEASURED) and any(
        facts.host in hosts and title.startswith(facts.host_cpu) for facts in reference.provenance
    )


def _is_steady(reference: Section, samples: Sequence[Sample]) -> bool:
    """Whether the samples are of a steady state. Only a simulated server needs windows for that."""
    has_windows = all(s.windows or "server_idle" not in s.metrics for s in samples)
    return bool(samples) and (has_windows or reference.abilities.as_it_is)


def _at(reference: Section, model: Section, variant: str, point: Params) -> PointError | None:
    # A model's client keeps the server busy, as a real client does when it shares the server's
    # core. So a point with sharing = "client" matches the model's point without it.
    own = {name: value for name, value in point.items() if (name, value) != ("sharing", "client")}
    if is_real := reference.abilities.as_it_is:
        metric, ns = BUSY, reference.mean(variant, point, "cpu_ns_per_op")
        first = ns and ns * model.machine["ghz"]
    else:
        metric = BUSY if reference.is_idle(variant, point) else CYCLES
        first = reference.mean(variant, point, metric)
    second, against = model.mean(variant, own, metric), reference.baseline
    if not (first and second and _is_steady(reference, reference.valid(variant, point))):
        return None
    speed_up = None
    if variant != against and _is_steady(reference, reference.valid(against, point)):
        true = compare(reference, variant, point)
        found = true and compare(model, variant, own, against, BUSY if is_real else true.metric)
        speed_up = Pair(true.speed_up.value, found.speed_up.value) if true and found else None
    return PointError(reference, model, variant, own, False, Pair(first, second), speed_up)


def _traps_for_tls(section: Section) -> bool:
    return any(sample.metrics.get("tls_traps_per_op", 0) > 0.1 for sample in section.samples)


def _against(reference: Section, sections: Sequence[Section]) -> Iterator[PointError]:
    def likeness(model: Section) -> tuple[bool, bool]:
        """Prefers a model that traps to switch TLS if the reference does, then the same name."""
        return _traps_for_tls(model) == _traps_for_tls(reference), model.name == reference.name

    models = sorted((s for s in sections if _is_model_of(s, reference)), key=likeness, reverse=True)
    points = [point for point in reference.points if BEST not in point.values()]
    for model, point, variant in product(models, points, reference.variants):
        yield from filter(None, [_at(reference, model, variant, point)])


def measure(sections: Sequence[Section]) -> list[PointError]:
    """Returns the model's error at each point that a reference has too.

    A point that two experiments share counts once, and as fitted if it was fitted in either.
    """
    ranked = sorted(sections, key=lambda section: section.rank, reverse=True)
    fitted = load_fitted()
    alike: dict[str, list[PointError]] = defaultdict(list)
    for e in (error for reference in ranked for error in _against(reference, ranked)):
        alike[repr((e.model.processor, e.variant, e.point, _work(e.reference)))].append(e)

    def is_fitted(e: PointError) -> bool:
        names = () if e.reference.abilities.as_it_is else (e.reference.name, e.model.name)
        return any(f.covers(name, e.variant, e.point) for f in fitted for name in names)

    unique = [replace(each[0], fitted=any(map(is_fitted, each))) for each in alike.values()]
    return sorted(unique, key=lambda error: labels.natural_order(error.reference.name))


def _spread(pairs: Sequence[Pair]) -> Spread:
    sizes = [abs(pair.error) for pair in pairs]
    return Spread(points=len(sizes), mean=round(fmean(sizes), 4), worst=round(max(sizes), 4))


def summarise(errors: Sequence[PointError]) -> dict[str, Summary]:
    summaries = {}
    for machine in sorted({error.model.processor for error in errors if not error.fitted}):
        unseen = [e for e in errors if e.model.processor == machine and not e.fitted]
        speed_ups = [error.speed_up for error in unseen if error.speed_up]
        summaries[machine] = Summary(
            machine=unseen[0].model.machine.get("title", "its machine"),
            reference=unseen[0].reference.backend,
            cycles=_spread([error.cycles for error in unseen]),
            speed_ups=_spread(speed_ups) if speed_ups else None,
        )
    return summaries


def attach(sections: Sequence[Section]) -> None:
    """Sets each modelled section's `error`, from the shipped summary or else these sections."""
    known = summarise(measure(sections)) | Summaries.validate_json(SUMMARY.read_bytes())
    for section in (section for section in sections if section.abilities.time == "modelled"):
        summary = known.get(section.processor)
        if summary and not section.sweeps_machine:
            what = "speed-ups" if summary.speed_ups else "cycles"
            section.error = (
                f"{what} off {summary.reference} by {summary.speed_ups or summary.cycles}"
            )
        else:
            section.error = UNMEASURED
