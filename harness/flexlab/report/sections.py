"""Sorts samples into sections: one experiment, on one backend, with one set-up."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from flexlab import catalogue
from flexlab.errors import FlexlabError
from flexlab.experiment import Experiment, Figure, Params, load
from flexlab.records import SAMPLES, Records, Sample, read_json
from flexlab.report import labels

# Beyond these, a comparison of peak throughput says little about the server.
MAX_BASELINE_IDLE = 0.05
MAX_SPIN_SHARE = 0.05
BEST = "best"


@dataclass
class Section:
    name: str
    backend: str
    experiment: Experiment
    samples: list[Sample] = field(default_factory=list)
    provenance: list[dict[str, Any]] = field(default_factory=list)
    superseded: int = 0

    def __post_init__(self) -> None:
        self._valid: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for sample in self.samples:
            if sample.valid:
                self._valid[sample.variant, _key(sample.params)].append(sample)
        self._points = {key: samples[0].params for (_, key), samples in self._valid.items()}
        if name := self.experiment.figure.best_of:
            self._add_best_points(name)
        if self.experiment.figure.curve:
            self._add_cycles_behind()

    def _add_cycles_behind(self) -> None:
        """Until a curve first meets the baseline's. One that never does gets no figure."""
        for (variant, _), samples in self._valid.items():
            ours, base = (self.curve(v, samples[0].params) for v in (variant, self.baseline))
            met = [x for x, value in ours.items() if x >= 0 and x in base and value >= base[x]]
            for sample in samples if met and variant != self.baseline else ():
                sample.metrics["cycles_behind"] = met[0]

    def _add_best_points(self, name: str) -> None:
        def speed(samples: list[Sample]) -> float:
            return fmean(sample.metrics.get("ops_per_s", 0) for sample in samples)

        for (variant, _), samples in list(self._valid.items()):
            point = samples[0].params | {name: BEST}
            best = self._valid[variant, _key(point)]
            self._points[_key(point)] = point
            if not best or speed(samples) > speed(best):
                best[:] = samples

    def is_best(self, point: Params) -> bool:
        """Whether each side has its best setting here. Only such a point decides a claim."""
        name = self.experiment.figure.best_of
        return not name or point.get(name) == BEST

    @property
    def baseline(self) -> str:
        return self.experiment.variants[0]

    @property
    def setting(self) -> str:
        """The backend, and the machine that it modelled."""
        titles = [facts["machine"]["title"] for facts in self.provenance if "machine" in facts]
        return labels.backend(self.backend) + (f", modelling {titles[0]}" if titles else "")

    @property
    def variants(self) -> list[str]:
        present = dict.fromkeys(variant for variant, _ in self._valid)
        return [v for v in dict.fromkeys([*self.experiment.variants, *present]) if v in present]

    @property
    def points(self) -> list[Params]:
        return sorted(self._points.values(), key=_order)

    def valid(self, variant: str, point: Params) -> list[Sample]:
        return self._valid.get((variant, _key(point)), [])

    def values(self, variant: str, point: Params, metric: str) -> list[float]:
        return [s.metrics[metric] for s in self.valid(variant, point) if metric in s.metrics]

    def mean(self, variant: str, point: Params, metric: str) -> float | None:
        return fmean(values) if (values := self.values(variant, point, metric)) else None

    def curve(self, variant: str, point: Params) -> dict[int, float]:
        """The metrics CURVE_N, by N in rising order."""
        prefix = self.experiment.figure.curve or ""
        names = {name for sample in self.valid(variant, point) for name in sample.metrics}
        matches = (re.fullmatch(rf"{re.escape(prefix)}_(-?\d+)", name) for name in names)
        xs = sorted(int(match[1]) for match in matches if match)
        return {x: fmean(self.values(variant, point, f"{prefix}_{x}")) for x in xs}

    def caveats(self, variant: str, point: Params) -> list[str]:
        """Why this point is no fair comparison of peak throughput."""
        samples = [*self.valid(variant, point), *self.valid(self.baseline, point)]
        caveats = {flag for sample in samples for flag in sample.flags}
        idle = self.values(self.baseline, point, "server_idle")
        if idle and sum(idle) / len(idle) >= MAX_BASELINE_IDLE:
            caveats.add("baseline not saturated")
        if any(sample.metrics.get("spin_share", 0) > MAX_SPIN_SHARE for sample in samples):
            caveats.add("spinning")
        return sorted(caveats)


def _key(params: Params) -> str:
    return repr(sorted(params.items()))


def _order(params: Params) -> list[tuple[str, int]]:
    names = sorted(params, key=lambda name: (name != "mitigations", name != "cores", name))
    return [(v, 0) if isinstance(v := params[name], str) else ("", v) for name in names]


def _describe(name: str, samples: list[Sample]) -> Experiment:
    """Samples without a stored experiment are drawn as well as their contents allow."""
    if name in catalogue.shipped():
        return load(catalogue.shipped()[name])
    x = next((x for x in ("concurrency", "batch", "cores") if x in samples[0].params), None)
    metrics = [metric for sample in samples for metric in sample.metrics]
    shown = next((m for m in ("ns_per_call", "ops_per_s", *metrics) if m in metrics), "ops_per_s")
    variants = sorted({s.variant for s in samples}, key=lambda v: (v not in ("sync", "epoll"), v))
    figure = Figure.model_construct(x=x, metrics=[shown])
    return Experiment.model_construct(id=name, workload="", variants=variants, figure=figure)


def _runs_in(directory: Path) -> list[Path]:
    """A directory without records of its own stands for those of its subdirectories."""
    below = sorted(path.parent for path in directory.glob(f"*/{SAMPLES}"))
    return below if below and not (directory / SAMPLES).exists() else [directory]


def gather(directories: Sequence[Path]) -> tuple[list[Section], list[Sample]]:
    """Returns the sections, and every sample.

    Different set-ups are never pooled. Within a directory, the latest one replaces the others.
    """
    groups: dict[tuple[str, str, str], list[Sample]] = defaultdict(list)
    superseded: dict[tuple[str, str, str], int] = defaultdict(int)
    provenance: dict[tuple[str, str, str], dict[Path, None]] = defaultdict(dict)
    stored: dict[tuple[str, str, str], Experiment] = {}
    everything: list[Sample] = []

    runs = (path for directory in directories for path in _runs_in(directory))
    for directory in {path.resolve(): path for path in runs}.values():
        records = Records(directory)
        samples = records.samples()
        everything += samples
        as_run = records.experiments()
        latest = {(s.experiment, s.backend): s.setup for s in samples}
        for sample in samples:
            key = (sample.experiment, sample.backend, latest[sample.experiment, sample.backend])
            if sample.setup != key[2]:
                superseded[key] += 1
                continue
            groups[key].append(sample)
            if sample.experiment in as_run:
                stored[key] = as_run[sample.experiment]
            if sample.provenance:
                provenance[key][directory / sample.provenance] = None
    if not everything:
        raise FlexlabError(f"there are no samples in {', '.join(map(str, directories))}")

    sections = [
        Section(
            key[0],
            key[1],
            (stored.get(key) or _describe(key[0], samples)).for_backend(key[1]),
            samples,
            [read_json(path) for path in provenance[key] if path.is_file()],
            superseded[key],
        )
        for key, samples in groups.items()
    ]
    return sections, everything
