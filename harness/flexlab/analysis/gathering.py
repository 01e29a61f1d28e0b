"""Sorts the samples of some directories into sections, and keeps apart what is no repeat."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flexlab import variants
from flexlab.abilities import Abilities
from flexlab.analysis.sections import Section, abilities_of
from flexlab.errors import FlexlabError
from flexlab.model import hardware
from flexlab.model.experiment import Experiment, Figure, load, shipped
from flexlab.model.records import SAMPLES, SETUPS, Records, Sample, Setup

# An experiment, a backend, a label and the title of a simulated machine. Within a directory each
# has one current set-up.
Series = tuple[str, str, str | None, str]
# A sample, and the title of the machine that was simulated for it.
Located = tuple[Sample, str]
HOST = ("host", "host_cpu", "host_cores")


@dataclass
class _Group:
    experiment: Experiment
    samples: list[Sample] = field(default_factory=list)
    files: list[Path | None] = field(default_factory=list)
    provenance: list[dict[str, Any]] = field(default_factory=list)
    superseded: int = 0


def _describe(name: str, samples: list[Sample]) -> Experiment:
    """Samples without a stored experiment are drawn as well as their contents allow."""
    if name in shipped():
        return load(shipped()[name])
    x = next((x for x in ("concurrency", "batch", "cores") if x in samples[0].params), None)
    metrics = [metric for sample in samples for metric in sample.metrics]
    shown = next((m for m in ("ns_per_call", "ops_per_s", *metrics) if m in metrics), "ops_per_s")
    names = sorted({s.variant for s in samples}, key=lambda v: (not variants.get(v).plain, v))
    figure = Figure.model_construct(x=x, metrics=[shown])
    return Experiment.model_construct(id=name, workload="", variants=names, figure=figure)


def _runs_in(directory: Path) -> list[Path]:
    """A directory without records of its own stands for those of its subdirectories."""
    below = sorted(path.parent for path in directory.glob(f"*/{SAMPLES}"))
    return below if below and not (directory / SAMPLES).exists() else [directory]


def host_of(able: Abilities, facts: dict[str, Any]) -> str:
    """A simulator's figures do not depend on its host."""
    return "" if able.simulates else repr([facts.get(name) for name in HOST])


def _series(sample: Sample, machine: str) -> Series:
    return sample.experiment, sample.backend, sample.label, machine


def _machine(backend: str, facts: dict[str, Any]) -> str:
    stored = facts.get("machine")
    return str(hardware.upgraded(stored, abilities_of(backend, [facts]))["title"]) if stored else ""


def _current(samples: list[Located], asked: list[Setup]) -> dict[Series, str]:
    """The last that was measured or asked for. Asking again for an earlier one adds no sample."""
    measured = [(_series(sample, machine), sample.setup) for sample, machine in samples]
    by_key = {(*series[:3], setup): series for series, setup in measured}
    events = [(s.after, by_key[s.key], s.setup) for s in asked if s.key in by_key]
    events += [(line, series, setup) for line, (series, setup) in enumerate(measured)]
    return {series: setup for _, series, setup in sorted(events, key=lambda event: event[0])}


def _with_todays_claims(form: Experiment, today: Experiment) -> Experiment:
    """How a published claim is judged is no part of a run, so the shipped file says that."""
    same = {(c.text, c.metric, c.low, c.high): c for c in today.claims}
    claims = [same.get((c.text, c.metric, c.low, c.high), c) for c in form.claims]
    return form.model_copy(update={"claims": claims})


def _form(stored: Experiment, backend: str, facts: dict[str, Any], origin: Path) -> Experiment:
    able = abilities_of(backend, [facts])
    try:
        form = stored.for_backend(backend, able)
    except FlexlabError as error:
        raise FlexlabError(f"{origin}: {error}") from None
    if stored.id not in shipped():
        return form
    return _with_todays_claims(form, load(shipped()[stored.id]).for_backend(backend, able))


def _is_new(sample: Sample, among: set[str], fields: set[str] | None = None) -> bool:
    text = json.dumps(sample.model_dump(include=fields), sort_keys=True)
    is_new = text not in among
    among.add(text)
    return is_new


class _Gatherer:
    def __init__(self) -> None:
        self.groups: dict[tuple[Series, str, str], _Group] = {}
        self.samples: list[Located] = []
        self._seen: set[str] = set()
        self._used: set[str] = set()

    def read(self, records: Records) -> None:
        samples, asked = records.samples(), records.setups()
        as_asked = {setup.key: setup.experiment for setup in asked}
        facts = {name: records.provenance(name) for name in {s.provenance for s in samples}}
        titles = {s.provenance: s.backend for s in samples}
        titles = {name: _machine(backend, facts[name]) for name, backend in titles.items()}
        located = [(sample, titles[sample.provenance]) for sample in samples]
        current, files = _current(located, asked), records.experiments()
        by_series: dict[Series, list[Sample]] = defaultdict(list)
        for sample, machine in located:
            if _is_new(sample, self._seen):
                self.samples.append((sample, machine))
            by_series[_series(sample, machine)].append(sample)

        for series, found in by_series.items():
            (name, backend, label, _), setup = series, current[series]
            own = as_asked.get((name, backend, label, setup))
            origin = records.directory / (SETUPS if own else f"experiments/{name}.json")
            kept = [sample for sample in found if sample.setup == setup]
            stored = own or files.get(name) or _describe(name, kept or found)
            form = _form(stored, backend, facts[found[-1].provenance], origin)
            if own:
                # An edit that drops a point or a variant leaves the set-up as it was.
                points = form.all_points()
                kept = [s for s in kept if s.variant in form.variants and s.params in points]
            for sample in kept:
                group = self._add(sample, series, form, facts[sample.provenance], records)
            if kept:
                group.superseded = max(group.superseded, len(found) - len(kept))

    def _add(
        self,
        sample: Sample,
        series: Series,
        form: Experiment,
        facts: dict[str, Any],
        records: Records,
    ) -> _Group:
        able = abilities_of(sample.backend, [facts])
        host = host_of(able, facts)
        group = self.groups.setdefault((series, sample.setup, host), _Group(form))
        group.experiment = form
        run = {"experiment", "backend", "label", "setup", "variant", "params"}
        # To run a deterministic simulation again is to copy it.
        if _is_new(sample, self._used, run if able.deterministic and sample.valid else None):
            group.samples.append(sample)
            group.files.append(records.file(sample.profile or sample.raw))
            if facts and facts not in group.provenance:
                group.provenance.append(facts)
        return group


def gather(directories: Sequence[Path]) -> tuple[list[Section], list[Located]]:
    """Returns the sections, and every sample that is not a copy of another.

    Different set-ups are never pooled. Within a directory, the latest one replaces the others.
    """
    gatherer = _Gatherer()
    for path in (path for directory in directories for path in _runs_in(directory)):
        gatherer.read(Records(path))
    sections = [
        Section(name, backend, g.experiment, g.samples, g.provenance, g.superseded, label, g.files)
        for ((name, backend, label, _), _, _), g in gatherer.groups.items()
        if g.samples
    ]
    if not sections:
        raise FlexlabError(f"there are no samples in {', '.join(map(str, directories))}")
    return sections, gatherer.samples
