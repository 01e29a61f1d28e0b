"""Sorts the samples of some directories into sections. Only true repeats are pooled."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flexlab import variants
from flexlab.abilities import Abilities
from flexlab.analysis.sections import Section, abilities_of
from flexlab.errors import FlexlabError
from flexlab.model.experiment import Experiment, Figure, load, shipped
from flexlab.model.records import SAMPLES, SETUPS, Provenance, Records, Sample, Setup

# An experiment, a backend, a label and the title of a simulated machine. Within a directory each
# has one current set-up.
Series = tuple[str, str, str | None, str]
# A sample, and the title of the machine that was simulated for it.
Located = tuple[Sample, str]
# Groups of samples, by series, set-up and host.
Groups = dict[tuple[Series, str, str], "_Group"]
RUN = {"experiment", "backend", "label", "setup", "variant", "params"}


@dataclass
class _Group:
    experiment: Experiment
    samples: list[Sample] = field(default_factory=list)
    files: list[Path | None] = field(default_factory=list)
    provenance: list[Provenance] = field(default_factory=list)
    superseded: int = 0


def _describe(name: str, samples: list[Sample]) -> Experiment:
    """Returns an experiment for samples that have none stored: the shipped one, or a guess."""
    if name in shipped():
        return load(shipped()[name])
    x = next((x for x in ("concurrency", "batch", "cores") if x in samples[0].params), None)
    metrics = [metric for sample in samples for metric in sample.metrics]
    shown = next((m for m in ("ns_per_call", "ops_per_s", *metrics) if m in metrics), "ops_per_s")
    names = sorted({s.variant for s in samples}, key=lambda v: (not variants.get(v).plain, v))
    figure = Figure.model_construct(x=x, metrics=[shown])
    return Experiment.model_construct(id=name, workload="", variants=names, figure=figure)


def _runs_in(directory: Path) -> list[Path]:
    """Returns the directory, or its subdirectories with records if it has none of its own."""
    below = sorted(path.parent for path in directory.glob(f"*/{SAMPLES}"))
    return below if below and not (directory / SAMPLES).exists() else [directory]


def host_of(able: Abilities, facts: Provenance) -> str:
    """Identifies a run's host. It is "" for a simulator, whose figures do not depend on it."""
    return "" if able.simulates else repr([facts.host, facts.host_cpu, facts.host_cores])


def _series(sample: Sample, machine: str) -> Series:
    return sample.experiment, sample.backend, sample.label, machine


def _current(samples: list[Located], asked: list[Setup]) -> dict[Series, str]:
    """Returns each series' current set-up: the last that was measured or asked for.

    Requests count too, because asking again for an earlier set-up adds no sample.
    """
    measured = [(_series(sample, machine), sample.setup) for sample, machine in samples]
    by_key = {(*series[:3], setup): series for series, setup in measured}
    events = [(s.after, by_key[s.key], s.setup) for s in asked if s.key in by_key]
    events += [(line, series, setup) for line, (series, setup) in enumerate(measured)]
    return {series: setup for _, series, setup in sorted(events, key=lambda event: event[0])}


def _form(stored: Experiment, backend: str, facts: Provenance, origin: Path) -> Experiment:
    able = abilities_of(backend, facts)
    try:
        form = stored.for_backend(backend, able)
    except FlexlabError as error:
        raise FlexlabError(f"{origin}: {error}") from None
    if stored.id not in shipped():
        return form
    # How a published claim is judged does not depend on the run, so the shipped file decides it.
    today = load(shipped()[stored.id]).for_backend(backend, able)
    same = {(c.text, c.metric, c.low, c.high): c for c in today.claims}
    claims = [same.get((c.text, c.metric, c.low, c.high), c) for c in form.claims]
    return form.model_copy(update={"claims": claims})


def _is_new(sample: Sample, among: set[str], fields: set[str] | None = None) -> bool:
    text = json.dumps(sample.model_dump(include=fields), sort_keys=True)
    is_new = text not in among
    among.add(text)
    return is_new


def _read(records: Records, groups: Groups, used: set[str]) -> list[Located]:
    """Returns every sample, and adds to `groups` those that are current and not yet `used`."""
    samples, asked, files = records.samples(), records.setups(), records.experiments()
    provenance = {name: records.provenance(name) for name in {s.provenance for s in samples}}
    located: list[Located] = []
    by_series: dict[Series, list[Sample]] = defaultdict(list)
    for sample in samples:
        facts = provenance[sample.provenance]
        machine = facts.modelled(abilities_of(sample.backend, facts)).get("title", "")
        located.append((sample, machine))
        by_series[_series(sample, machine)].append(sample)

    current, as_asked = _current(located, asked), {s.key: s.experiment for s in asked}
    for series, found in by_series.items():
        (name, backend, label, _), setup = series, current[series]
        own = as_asked.get((name, backend, label, setup))
        origin = records.directory / (SETUPS if own else f"experiments/{name}.json")
        kept = [sample for sample in found if sample.setup == setup]
        stored = own or files.get(name) or _describe(name, kept or found)
        form = _form(stored, backend, provenance[found[-1].provenance], origin)
        if own:
            # Dropping a point or a variant from the file keeps the set-up, so filter them out here.
            points = form.all_points()
            kept = [s for s in kept if s.variant in form.variants and s.params in points]
        for sample in kept:
            facts = provenance[sample.provenance]
            able = abilities_of(backend, facts)
            group = groups.setdefault((series, setup, host_of(able, facts)), _Group(form))
            group.experiment = form
            # A second run of a deterministic simulation is only a copy of the first.
            if _is_new(sample, used, RUN if able.deterministic and sample.valid else None):
                group.samples.append(sample)
                group.files.append(records.file(sample.profile or sample.raw))
                if facts not in [Provenance(), *group.provenance]:
                    group.provenance.append(facts)
        if kept:
            group.superseded = max(group.superseded, len(found) - len(kept))
    return located


def gather(directories: Sequence[Path]) -> tuple[list[Section], list[Located]]:
    """Returns the sections, and every sample that is not a copy of another.

    Different set-ups are never pooled. Within a directory, the latest one replaces the others.
    """
    groups: Groups = {}
    seen, used, samples = set[str](), set[str](), []
    for path in (path for directory in directories for path in _runs_in(directory)):
        samples += [each for each in _read(Records(path), groups, used) if _is_new(each[0], seen)]
    sections = [
        Section(name, backend, g.experiment, g.samples, g.provenance, g.superseded, label, g.files)
        for ((name, backend, label, _), _, _), g in groups.items()
        if g.samples
    ]
    if not sections:
        raise FlexlabError(f"there are no samples in {', '.join(map(str, directories))}")
    return sections, samples
