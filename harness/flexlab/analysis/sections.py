"""A section: the samples of one experiment, on one backend, with one set-up."""

import hashlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from flexlab import abilities, metrics
from flexlab.abilities import Abilities
from flexlab.analysis import labels, stats
from flexlab.analysis.stats import Estimate, Observed
from flexlab.errors import FlexlabError
from flexlab.model import caveats, hardware, profiles
from flexlab.model.caveats import Caveat
from flexlab.model.experiment import Experiment, Params
from flexlab.model.records import Provenance, Sample
from flexlab.model.upgrade import upgraded

MAX_BASELINE_IDLE = 0.05
MAX_SPIN_SHARE = 0.05
BEST = "best"


def abilities_of(backend: str, *provenance: Provenance) -> Abilities:
    stored = (facts.abilities for facts in reversed(provenance))
    return next(filter(None, stored), abilities.of(backend))


@dataclass
class Section:
    name: str
    backend: str
    experiment: Experiment
    samples: list[Sample] = field(default_factory=list)
    provenance: list[Provenance] = field(default_factory=list)
    superseded: int = 0
    label: str | None = None
    # For each sample, the file of its profile, or else of its raw output.
    files: list[Path | None] = field(default_factory=list)
    # The note on the model's error that a report prints beside this section's figures.
    error: str = ""

    def __post_init__(self) -> None:
        self.abilities = abilities_of(self.backend, *self.provenance)
        self.samples = [upgraded(each, self.experiment, self.abilities) for each in self.samples]
        self.machine = next((f.modelled(self.abilities) for f in self.provenance if f.machine), {})
        papers = [hardware.title(name) for name in (hardware.DEFAULT, hardware.GEM5S)]
        title = self.machine.get("title", papers[0])
        self.is_papers = title in papers
        steady = any(sample.windows for sample in self.samples)
        self.started = max((facts.started for facts in self.provenance), default="")
        # Of an experiment's sections, the highest in rank gives its verdicts. Real time comes
        # first, and then cycles with the papers' own trap. After that come the best backend, the
        # usual build, the papers' machine, windows, and the latest.
        best = self.abilities.counts_cycles and title == papers[0] and not self.label
        by_backend = self.abilities.time == "real", best, self.abilities.rank
        self.rank = (*by_backend, not self.label, self.is_papers, steady, self.started)

        self._valid: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for sample in self.samples:
            if sample.valid:
                self._valid[sample.variant, _key(sample.params)].append(sample)
        self._points = {key: samples[0].params for (_, key), samples in self._valid.items()}
        self._tried: dict[tuple[str, str], set[int | str]] = defaultdict(set)
        if name := self.experiment.figure.best_of:
            self._add_best_points(name)
        if self.experiment.figure.curve:
            self._add_cycles_behind()

    def _add_cycles_behind(self) -> None:
        """Adds `cycles_behind`: where a variant's curve first meets the baseline's, if ever."""
        for (variant, _), samples in self._valid.items():
            ours, base = (self.curve(v, samples[0].params) for v in (variant, self.baseline))
            met = [x for x, value in ours.items() if x >= 0 and x in base and value >= base[x]]
            # The figure is for all runs together. A copy in each would give a false interval.
            if met and variant != self.baseline:
                samples[0].metrics["cycles_behind"] = met[0]

    def _add_best_points(self, name: str) -> None:
        def speed(samples: list[Sample]) -> float:
            return fmean(sample.metrics.get("ops_per_s", 0) for sample in samples)

        for (variant, _), samples in list(self._valid.items()):
            point = samples[0].params | {name: BEST}
            # A tuning can hold interrupts back too, so tunings compete with the throttle's values.
            point = {key: point[key] for key in point if (name, key) != ("throttle", "tuning")}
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
    def processor(self) -> str:
        """A hash of the machine's parts. It leaves out `tls_traps`, which gem5 always has."""
        parts = {k: v for k, v in self.machine.items() if k not in ("format", "title", "tls_traps")}
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def sweeps_machine(self) -> bool:
        return any(sample.machine for sample in self.samples)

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
        """A short form of `setting`, for a table."""
        is_named = self.abilities.time == "modelled" or not self.is_papers
        words = [self.backend, self.machine.get("title") if is_named else "", self.label]
        return ", ".join(filter(None, words)) + labels.time(self.abilities)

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

    def per_op(self, variant: str, point: Params, *names: str) -> float:
        """Returns the sum of the named counts, per operation."""
        total = sum(self.mean(variant, point, name) or 0 for name in names)
        return total / (self.mean(variant, point, "ops") or 1)

    def is_idle(self, variant: str, point: Params) -> bool:
        return (self.mean(variant, point, "server_idle") or 0) >= MAX_BASELINE_IDLE

    def observed(self, variant: str, point: Params, metric: str) -> Observed:
        """Returns a metric's observations: fresh starts, or windows if the workload repeats."""
        runs, able = [s for s in self.valid(variant, point) if metric in s.metrics], self.abilities
        values = [run.metrics[metric] for run in runs]
        if metrics.get(metric).is_fixed:
            return Observed(values, 2 * values)
        if not able.runs_once:
            return Observed(values, values, [run.repeat for run in runs])
        unseen = stats.run_to_run(int(point.get("cores", 1)), int(point.get("concurrency", 0)))
        unseen *= metrics.get(metric).needs != "nothing"
        windows = [[each[metric] for each in run.windows or [] if metric in each] for run in runs]
        if not all(windows) or not all(run.repeatable or able.deterministic for run in runs):
            return Observed(values, values, (), unseen)
        means = [*map(fmean, zip(*windows, strict=False))]
        # gem5's estimates are samples of one window, so they cannot be paired across variants.
        return Observed(values, means, () if able.deterministic else range(len(means)), unseen)

    def estimate(self, variant: str, point: Params, metric: str) -> Estimate | None:
        return stats.mean(self.observed(variant, point, metric))

    def functions(self, sample: Sample) -> profiles.Profile:
        """Returns a sample's counts for each function. Empty unless it was run with --functions."""
        pairs = zip(self.samples, self.files, strict=False)
        if not (path := next((path for each, path in pairs if each is sample), None)):
            return {}
        try:
            text = path.read_text(errors="replace")
            return profiles.from_csv(text) if sample.profile else profiles.from_raw(text)
        except (KeyError, TypeError, ValueError):
            raise FlexlabError(f"{path} is damaged: it is no table of functions") from None

    def curve(self, variant: str, point: Params) -> dict[int, float]:
        """Returns the means of the metrics named CURVE_N, by N in rising order."""
        prefix = self.experiment.figure.curve or ""
        names = {name for sample in self.valid(variant, point) for name in sample.metrics}
        matches = (re.fullmatch(rf"{re.escape(prefix)}_(-?\d+)", name) for name in names)
        xs = sorted(int(match[1]) for match in matches if match)
        return {x: fmean(self.values(variant, point, f"{prefix}_{x}")) for x in xs}

    def caveats(self, variant: str, point: Params, against: str | None = None) -> list[Caveat]:
        """Returns the caveats of the variant and its baseline at this point."""
        sides, name = (variant, against or self.baseline), self.experiment.figure.best_of or ""
        found = {c for side in sides for s in self.valid(side, point) for c in s.caveats or []}
        found |= {caveats.BASELINE_IDLE} if self.is_idle(sides[1], point) else set()
        spins = max(self.values(variant, point, "spin_share"), default=0) > MAX_SPIN_SHARE
        found |= {caveats.SPINS} if spins else set()
        for side in (side for side in sides if (side, _key(point)) in self._tried):
            tried = self._tried[side, _key(point)]
            best = self.valid(side, point)[0].params.get(name)
            numbers = [value for value in tried if isinstance(value, int)]
            if len(tried) == 1:
                found.add(Caveat("one_value", f"only one value of {name} was run"))
            # A sweep whose best value is its lowest or highest may have missed the optimum, unless
            # that value is 1. Values that are names have no order.
            elif isinstance(best, int) and best != 1 and best in (min(numbers), max(numbers)):
                text = f"{side}'s best {name}, {best}, is at an end of its sweep"
                found.add(Caveat("sweep_end", text))
        return sorted(found, key=lambda caveat: caveat.text)


def _key(params: Params) -> str:
    return repr(sorted(params.items()))


def _order(params: Params) -> list[tuple[str, int]]:
    names = sorted(params, key=lambda name: (name != "mitigations", name != "cores", name))
    return [(v, 0) if isinstance(v := params[name], str) else ("", v) for name in names]
