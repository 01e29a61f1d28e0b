"""What changed between two sets of runs of the same points."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flexlab import metrics, profiles, tallies
from flexlab.analysis import fairness, labels
from flexlab.analysis.gathering import host_of
from flexlab.analysis.sections import BEST, Section
from flexlab.analysis.stats import Estimate
from flexlab.experiment import Params
from flexlab.records import Sample

# What the layout of its code alone can move a simulated run by. One run's windows do not show it.
LAYOUT = 0.015


@dataclass(frozen=True)
class Move:
    """Of one function, for each operation."""

    function: str
    before: float
    after: float


@dataclass(frozen=True)
class Change:
    before: Section
    after: Section
    variant: str
    point: Params
    metric: str
    ratio: Estimate  # after over before

    @property
    def outcome(self) -> str:
        metric, able, (low, high) = (
            metrics.get(self.metric),
            self.after.abilities,
            self.ratio.bounds,
        )
        if not metric.decided_by(able):
            return "no verdict"
        if not self.ratio.interval and not able.runs_once:
            return "unclear, from one repeat"
        if low <= 1 <= high or (able.runs_once and abs(self.ratio.value - 1) < LAYOUT):
            return "no clear change"
        direction = "higher" if low > 1 else "lower"
        return (
            direction if not metric.better else "better" if direction == metric.better else "worse"
        )

    def moves(self) -> tuple[str, list[Move]]:
        """What was counted, and the functions, with those that moved most first."""
        tables = [_functions(s, self.variant, self.point) for s in (self.before, self.after)]
        for column in profiles.COLUMNS:
            if all(column in table for table in tables):
                before, after = (table[column] for table in tables)
                moves = [Move(n, before.get(n, 0), after.get(n, 0)) for n in sorted(before | after)]
                moves.sort(key=lambda move: -abs(move.after - move.before))
                return column, [move for move in moves if move.before != move.after]
        return "", []


def _operations(profile: profiles.Profile, sample: Sample) -> float:
    """A profile also holds any windows that the sample left out as not yet steady."""
    profiled = sum(row["instructions"] for row in profile.values())
    kept = sum(sample.metrics.get(f"{mode}_instructions", 0) for mode in tallies.MODES)
    return (sample.metrics.get("ops") or 1) * (profiled / kept if profiled and kept else 1)


def _functions(section: Section, variant: str, point: Params) -> dict[str, dict[str, float]]:
    """For each column, each function's count for an operation."""
    totals: dict[str, Counter[str]] = {}
    ops = 0.0
    for sample in section.valid(variant, point):
        if profile := section.functions(sample):
            ops += _operations(profile, sample)
        for name, counts in profile.items():
            for column, count in counts.items():
                totals.setdefault(column, Counter())[name] += count
    return {column: {name: n / ops for name, n in row.items()} for column, row in totals.items()}


def between(before: Section, after: Section) -> Iterator[Change]:
    """In speed, or on a backend without time in the figure's first metric that it gives."""
    for point in (point for point in after.points if BEST not in point.values()):
        for variant in after.variants:
            idle = all(fairness.is_idle(s.valid(variant, point)) for s in (before, after))
            wanted = [after.busy_metric] * idle + [after.speed_metric]
            for metric in (*wanted, *after.experiment.figure.metrics):
                if ratio := after.ratio(variant, point, metric, variant, before):
                    yield Change(before, after, variant, point, metric, ratio)
                    break


def differences(before: Section, after: Section) -> list[str]:
    """What, beside the build, may have moved the figures."""
    hosts = [{host_of(s.abilities, facts) for facts in s.provenance} for s in (before, after)]
    unlike = {
        "hosts": hosts[0] != hosts[1],
        "modelled machines": before.machine != after.machine,
        "settings": before.experiment.settings != after.experiment.settings,
    }
    return [what for what, differs in unlike.items() if differs]


def _order(section: Section) -> tuple[str, str]:
    return labels.natural_order(section.name), section.backend


def pairs(first: Sequence[Section], second: Sequence[Section]) -> list[tuple[Section, Section]]:
    """Those of one experiment and backend. If they have labels in common, each meets its like."""
    found = []
    for key in sorted({*map(_order, first)} & {*map(_order, second)}):
        befores, afters = ([s for s in side if _order(s) == key] for side in (first, second))
        every = [(before, after) for before in befores for after in afters]
        alike = [(before, after) for before, after in every if before.label == after.label]
        found += [(a, b) for a, b in alike if a.machine == b.machine] or alike or every
    return found


def builds(sections: Sequence[Section]) -> list[Change]:
    """Each labelled build against the unlabelled one, or else against the earliest."""
    changes: list[Change] = []
    for key in sorted({*map(_order, sections)}):
        group = [section for section in sections if _order(section) == key]
        group.sort(key=lambda section: (bool(section.label), section.started))
        for after in (section for section in group if section.label != group[0].label):
            for before, _ in pairs([s for s in group if s.label == group[0].label], [after]):
                changes += between(before, after) if before.machine == after.machine else []
    return changes
