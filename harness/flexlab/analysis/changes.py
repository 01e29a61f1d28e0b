"""What changed between two sets of runs of the same points."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from flexlab.analysis import labels
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.gathering import host_of
from flexlab.analysis.sections import BEST, Section
from flexlab.model import profiles, tallies
from flexlab.model.experiment import Params
from flexlab.model.records import Sample

# A function, and its count for each operation before and after.
Move = tuple[str, float, float]


def moves(change: Comparison) -> tuple[str, list[Move]]:
    """Returns what was counted, and the functions whose counts changed, largest change first."""
    tables = [_functions(s, change.variant, change.point) for s in (change.base, change.section)]
    for column in (c for c in profiles.COLUMNS if all(c in table for table in tables)):
        before, after = (table[column] for table in tables)
        every = [(name, before.get(name, 0), after.get(name, 0)) for name in sorted(before | after)]
        moved = [(name, a, b) for name, a, b in every if a != b]
        return column, sorted(moved, key=lambda move: -abs(move[2] - move[1]))
    return "", []


def _operations(profile: profiles.Profile, sample: Sample) -> float:
    """Returns the operations that a profile covers, including windows dropped as unsteady."""
    profiled = sum(row["instructions"] for row in profile.values())
    kept = sum(sample.metrics.get(f"{mode}_instructions", 0) for mode in tallies.MODES)
    return (sample.metrics.get("ops") or 1) * (profiled / kept if profiled and kept else 1)


def _functions(section: Section, variant: str, point: Params) -> dict[str, dict[str, float]]:
    """Returns each function's count per operation, by column of the profile."""
    totals: dict[str, Counter[str]] = {}
    ops = 0.0
    for sample in section.valid(variant, point):
        if profile := section.functions(sample):
            ops += _operations(profile, sample)
        for name, counts in profile.items():
            for column, count in counts.items():
                totals.setdefault(column, Counter())[name] += count
    return {column: {name: n / ops for name, n in row.items()} for column, row in totals.items()}


def between(before: Section, after: Section) -> Iterator[Comparison]:
    """Compares two builds at each point, in speed or else in the figure's first usable metric."""
    for point in (point for point in after.points if BEST not in point.values()):
        for variant in after.variants:
            names = [None, *after.experiment.figure.metrics]
            found = (compare(after, variant, point, variant, name, before) for name in names)
            yield from islice(filter(None, found), 1)


def differences(before: Section, after: Section) -> list[str]:
    """Lists what differs between two sections, apart from the build, and may move the figures."""
    hosts = [{host_of(s.abilities, facts) for facts in s.provenance} for s in (before, after)]
    unlike = {
        "hosts": hosts[0] != hosts[1],
        "modelled machines": before.processor != after.processor,
        "settings": before.experiment.settings != after.experiment.settings,
    }
    return [what for what, differs in unlike.items() if differs]


def _order(section: Section) -> tuple[str, str]:
    return labels.natural_order(section.name), section.backend


def pairs(first: Sequence[Section], second: Sequence[Section]) -> list[tuple[Section, Section]]:
    """Pairs sections of the same experiment and backend, preferring the same label and machine."""
    found = []
    for key in sorted({*map(_order, first)} & {*map(_order, second)}):
        befores, afters = ([s for s in side if _order(s) == key] for side in (first, second))
        every = [(before, after) for before in befores for after in afters]
        alike = [(before, after) for before, after in every if before.label == after.label]
        found += [(a, b) for a, b in alike if a.processor == b.processor] or alike or every
    return found


def builds(sections: Sequence[Section]) -> list[Comparison]:
    """Compares each labelled build with the unlabelled one, or else with the earliest."""
    changes: list[Comparison] = []
    for key in sorted({*map(_order, sections)}):
        group = [section for section in sections if _order(section) == key]
        group.sort(key=lambda section: (bool(section.label), section.started))
        for after in (section for section in group if section.label != group[0].label):
            for before, _ in pairs([s for s in group if s.label == group[0].label], [after]):
                changes += between(before, after) if before.processor == after.processor else []
    return changes
