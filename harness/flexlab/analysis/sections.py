"""A section: the samples of one experiment, on one backend, with one set-up."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from flexlab import abilities, hardware, profiles
from flexlab.abilities import Abilities
from flexlab.analysis import fairness, labels, stats
from flexlab.analysis.stats import Estimate
from flexlab.experiment import Experiment, Params
from flexlab.records import Metrics, Provenance, Sample

BEST = "best"


def abilities_of(backend: str, provenance: list[dict[str, Any]]) -> Abilities:
    stored = (Provenance.model_validate(facts).abilities for facts in reversed(provenance))
    return next(filter(None, stored), abilities.of(backend))


@dataclass
class Section:
    name: str
    backend: str
    experiment: Experiment
    samples: list[Sample] = field(default_factory=list)
    provenance: list[dict[str, Any]] = field(default_factory=list)
    superseded: int = 0
    label: str | None = None
    # For each sample, the file of its raw output.
    raw: list[Path | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.abilities = abilities_of(self.backend, self.provenance)
        machines = [facts["machine"] for facts in self.provenance if "machine" in facts]
        self.machine: dict[str, Any] = machines[0] if machines else {}
        usual = not machines or self.machine["title"] == hardware.load().title
        # What sets it apart from a run of the usual build on the papers' machine.
        build = f"build {self.label}" if self.label else ""
        self.edition = ", ".join(filter(None, [build, "" if usual else self.machine["title"]]))
        steady = any(sample.windows for sample in self.samples)
        self.started = max((str(facts.get("started", "")) for facts in self.provenance), default="")
        # The highest speaks for its experiment. How its results fell plays no part.
        self.rank = (self.abilities.rank, not self.label, usual, steady, self.started)

        self._valid: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for sample in self.samples:
            if sample.valid:
                self._valid[sample.variant, _key(sample.params)].append(sample)
                for counts in (sample.metrics, *(sample.windows or [])):
                    if self.abilities.counts_cycles:
                        _add_busy_cycles(counts)
        self._points = {key: samples[0].params for (_, key), samples in self._valid.items()}
        self._tried: dict[tuple[str, str], set[int | str]] = defaultdict(set)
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
            if name in samples[0].params:
                self._tried[variant, _key(point)].add(samples[0].params[name])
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
        modelling = f", modelling {self.machine['title']}" if self.machine else ""
        build = f", build {self.label}" if self.label else ""
        return f"{self.backend} backend{labels.time(self.abilities)}{modelling}{build}"

    @property
    def place(self) -> str:
        """The same in short, for a table."""
        return (
            self.backend + (f", {self.label}" if self.label else "") + labels.time(self.abilities)
        )

    @property
    def speed_metric(self) -> str:
        return "cycles_per_op" if self.abilities.counts_cycles else "ops_per_s"

    @property
    def busy_metric(self) -> str:
        """The measure of speed for a server that is not saturated."""
        return "busy_cycles_per_op" if self.abilities.counts_cycles else "server_busy_us_per_op"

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

    def observations(self, variant: str, point: Params, metric: str) -> list[float]:
        """Each window of a run, or else the whole run."""
        found: list[float] = []
        for sample in (s for s in self.valid(variant, point) if metric in s.metrics):
            windows = [window[metric] for window in sample.windows or [] if metric in window]
            found += windows or [sample.metrics[metric]]
        return found

    def estimate(self, variant: str, point: Params, metric: str) -> Estimate | None:
        """The whole runs give the value, and their windows the interval."""
        if (whole := self.mean(variant, point, metric)) is None:
            return None
        parts = stats.mean(self.observations(variant, point, metric))
        shift, ends = whole - parts.value, parts.interval
        return Estimate(whole, (ends[0] + shift, ends[1] + shift) if ends else None)

    def ratio(
        self, variant: str, point: Params, metric: str, to: str, of: "Section | None" = None
    ) -> Estimate | None:
        """To the variant `to`, of this section or another."""
        sides = (self, variant), (of or self, to)
        whole = stats.ratio(*(section.values(v, point, metric) for section, v in sides))
        parts = stats.ratio(*(section.observations(v, point, metric) for section, v in sides))
        return parts.moved_to(whole.value) if whole and parts else whole

    def functions(self, sample: Sample) -> profiles.Profile:
        """Empty unless it was run with --functions."""
        path = next((p for s, p in zip(self.samples, self.raw, strict=False) if s is sample), None)
        return profiles.from_raw(path.read_text(errors="replace")) if path else {}

    def curve(self, variant: str, point: Params) -> dict[int, float]:
        """The metrics CURVE_N, by N in rising order."""
        prefix = self.experiment.figure.curve or ""
        names = {name for sample in self.valid(variant, point) for name in sample.metrics}
        matches = (re.fullmatch(rf"{re.escape(prefix)}_(-?\d+)", name) for name in names)
        xs = sorted(int(match[1]) for match in matches if match)
        return {x: fmean(self.values(variant, point, f"{prefix}_{x}")) for x in xs}

    def caveats(self, variant: str, point: Params, against: str | None = None) -> list[str]:
        """Why this point is no fair comparison of peak throughput."""
        baseline, name = against or self.baseline, self.experiment.figure.best_of
        caveats = fairness.of_runs(self.valid(variant, point), self.valid(baseline, point))
        for side in (variant, baseline):
            if name and (tried := self._tried.get((side, _key(point)))):
                best = self.valid(side, point)[0].params.get(name, "")
                caveats |= fairness.of_best(side, name, best, tried)
        return sorted(caveats)


def _add_busy_cycles(counts: Metrics) -> None:
    """Older records lack it."""
    if counts.get("ops") and {"user_cycles", "kernel_cycles"} <= counts.keys():
        busy = counts["user_cycles"] + counts["kernel_cycles"]
        counts.setdefault("busy_cycles_per_op", busy / counts["ops"])


def _key(params: Params) -> str:
    return repr(sorted(params.items()))


def _order(params: Params) -> list[tuple[str, int]]:
    names = sorted(params, key=lambda name: (name != "mitigations", name != "cores", name))
    return [(v, 0) if isinstance(v := params[name], str) else ("", v) for name in names]
